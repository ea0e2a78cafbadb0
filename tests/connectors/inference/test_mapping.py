"""The checks that choose between columns. Rows are invented, some under public headers."""

# ruff: noqa: E501

import json

import pytest

from streamminer.model.errors import InputError

# Each has two baskets, and lines whose net utilities are 5.00, 1.20 and 7.50.
EXPORTS = {
    "etsy": """Sale Date,Item Name,Buyer,Quantity,Price,Coupon Code,Discount Amount,Shipping Discount,Order Shipping,Order Sales Tax,Item Total,Currency,Transaction ID,Listing ID,Date Paid,Date Shipped,Order ID,Order Type,InPerson Location,SKU
03/13/26,Fern,b1,2,2.50,,0.00,0.00,4.00,0.50,5.00,USD,41,71,03/13/2026,03/15/2026,900,online,,
03/13/26,Moth,b1,1,1.20,,0.00,0.00,0,0,1.20,USD,42,72,03/13/2026,03/15/2026,900,online,,
03/14/26,Fern gift,b2,3,2.50,,0.00,0.00,4.00,0.60,7.50,USD,43,71,03/16/2026,,901,online,,F1""",
    "amazon": """amazon-order-id\tmerchant-order-id\tpurchase-date\tlast-updated-date\torder-status\tproduct-name\tsku\tasin\tquantity\tcurrency\titem-price\titem-tax\tshipping-price\titem-promotion-discount\tpurchase-order-number
11-1\t\t2026-03-13T09:15:00+00:00\t2026-03-15T09:00:00+00:00\tShipped\tTea\tT\tB01\t2\tUSD\t5.00\t0.40\t3.00\t\t
11-1\t\t2026-03-13T09:15:00+00:00\t2026-03-15T09:00:00+00:00\tShipped\tJam\tJ\tB02\t1\tUSD\t1.20\t0.10\t\t\t
11-2\t\t2026-03-14T09:15:00+00:00\t2026-03-16T09:00:00+00:00\tShipped\tTea\tT\tB01\t3\tUSD\t7.50\t0.60\t\t\t""",
    "coffee chain": """transaction_id,transaction_date,transaction_time,sales_outlet_id,staff_id,customer_id,instore_yn,order,line_item_id,product_id,quantity,line_item_amount,unit_price,promo_item_yn
7,2026-03-13,12:04:43,3,12,558,N,1,1,52,2,5.00,2.50,N
7,2026-03-13,12:04:43,3,12,558,N,1,5,27,1,1.20,1.20,N
7,2026-03-13,15:54:39,5,17,781,Y,2,1,52,3,7.50,2.50,N""",
    "korean marketplace": """상품주문번호,주문번호,구매자명,상품명,수량,상품가격,상품별 총 주문금액,결제일,발송일,상품번호
91,1,가,녹차,2,2.5,5,2026-03-13,2026-03-14,501
92,1,가,우유,1,1.2,1.2,2026-03-13,2026-03-14,502
93,2,나,녹차,3,2.5,7.5,2026-03-14,2026-03-15,501""",
    "japanese receipts": """sales_ymd,sales_epoch,store_cd,receipt_no,receipt_sub_no,customer_id,product_cd,quantity,amount
20260313,1773360000,S1,112,1,C1,P1,2,5
20260313,1773360000,S1,112,2,C1,P2,1,1.2
20260313,1773360000,S2,112,1,C2,P1,3,7.5""",
    "an order's discount that its total shows": """Order,Date,SKU,Qty,Line Total,Discount Amount,Shipping,Grand Total
1,2026-03-13,A,2,10.00,6.20,3.00,9.20
1,2026-03-13,B,1,2.40,6.20,3.00,9.20
2,2026-03-13,A,3,7.50,0,3.00,10.50""",
    "a percentage that the total shows": """Order,Date,SKU,Qty,Unit Price,Discount,Order Total
1,2026-03-13,A,2,5.00,50,6.20
1,2026-03-13,B,1,1.20,0,6.20
2,2026-03-13,A,3,5.00,50,7.50""",
    "a discount that is already in the price": """Order,Date,SKU,Qty,Unit Price,Discount Amount,Order Total
1,2026-03-13,A,2,2.50,0.30,6.20
1,2026-03-13,B,1,1.20,0,6.20
2,2026-03-13,A,3,2.50,0.45,7.50""",
    "tax that the total shows to be included": """Order,Date,SKU,Qty,Line Total,VAT Amount,Order Total
1,2026-03-13,A,2,6.00,1.00,7.44
1,2026-03-13,B,1,1.44,0.24,7.44
2,2026-03-13,A,3,9.00,1.50,9.00""",
    "an order's tax that its lines include": """Order,Date,SKU,Qty,Line Total,Total Tax,Grand Total
1,2026-03-13,A,2,6.00,1.24,7.44
1,2026-03-13,B,1,1.44,1.24,7.44
2,2026-03-13,A,3,9.00,1.50,9.00""",
    "a list price beside the price charged": """Order,Date,SKU,Qty,List Price,Selling Price
1,2026-03-13,A,2,3.00,2.50
1,2026-03-13,B,1,1.50,1.20
2,2026-03-13,A,3,3.00,2.50""",
    "a net price that is the line's": """Order,Date,SKU,Qty,Unit Price,Net Price
1,2026-03-13,A,2,2.50,5.00
1,2026-03-13,B,1,1.20,1.20
2,2026-03-13,A,3,2.50,7.50""",
    "two ids on the first row only": """Order No,Invoice No,Date,SKU,Qty,Unit Price
1,7,2026-03-13,A,2,2.50
,,,B,1,1.20
2,8,2026-03-14,A,3,2.50""",
    "a renamed item under an unknown id": """Order,Date,Title,Offer Key,Qty,Unit Price
1,2026-03-13,Fern print,k7,2,2.50
1,2026-03-13,Moth print,k8,1,1.20
2,2026-03-14,Fern print wall art,k7,3,2.50""",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_the_values_decide_each_role(read_sales, export):
    result = read_sales(EXPORTS[export], preset=False)
    assert result.utilities == [5, 1.2, 7.5], result.fields
    assert result.totals == (2, 3, 13.7)
    assert result.quantities == [2, 1, 3]
    assert result.items[0] == result.items[2] != result.items[1]
    assert result.times[0].day == 13


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("basket", "Order No,Invoice No,Date,SKU,Sales\n1,7,2026-03-13,A,1\n1,7,2026-03-13,B,1\n1,8,2026-03-13,C,1\n2,9,2026-03-14,A,1"),
        ("basket", "Document,Date,SKU,Sales\n1,2026-03-13,A,1\n1,2026-03-13,B,1\n1,2026-03-14,A,1\n1,2026-03-15,A,1"),
        ("item", "Order,Date,SKU,Product ID,Sales\n1,2026-03-13,A,7,1\n1,2026-03-13,B,7,1\n2,2026-03-13,A,7,1\n2,2026-03-13,C,8,1"),
        ("stream", "Order,Date,Store ID,Branch ID,SKU,Sales\n1,2026-03-13,1,1,A,1\n2,2026-03-13,1,2,A,1\n3,2026-03-13,2,2,A,1"),
        ("stream", "Receipt,Time,Werk,SKU,Sales\n" + "".join(f"{index // 4},2026-03-13 {9 + index // 2}:00,W{index // 2 % 2},{'AB'[index % 2]},1\n" for index in range(8))),
        ("time", "Order,Order Date,Sale Date,SKU,Sales\n1,2026-03-13,2026-03-15,A,1\n2,2026-03-16,2026-03-14,A,1"),
        ("quantity", "Order,Date,SKU,Qty,Units,Unit Price\n1,2026-03-13,A,1,6,2\n2,2026-03-13,A,2,12,2"),
        ("amount", "Order,Date,SKU,Total Price,Total Amount\n1,2026-03-13,A,4,5\n2,2026-03-13,A,8,7"),
    ],
)  # fmt: skip
def test_an_undecidable_role_raises_and_names_the_setting(read_sales, field, text):
    with pytest.raises(InputError, match=rf"set fields\.{field}\b"):
        read_sales(text)


def test_a_supplier_id_does_not_merge_similar_titles(read_sales):
    titles = ["Acme soap bar", "Acme soap gel", "Bolt tea"] * 2
    rows = [f"{index},2026-03-13,{title},{title[0]},1" for index, title in enumerate(titles)]
    assert read_sales("\n".join(["Order,Date,Title,Vendor ID,Sales", *rows])).items == titles


def test_a_row_number_is_not_suggested_as_the_quantity(read_sales):
    rows = [f"{index},{index // 2},2026-03-13,{'AB'[index % 2]},2" for index in range(1, 7)]
    result = read_sales("\n".join(["seq,receipt,date,sku,unit_price", *rows]))
    assert result.quantities == [1] * 6


def test_a_column_that_would_reject_rows_is_not_suggested(read_sales):
    text = "date,sku,sales,customer_id\n2026-03-13,A,1,\n2026-03-13,B,1,7"
    with pytest.raises(InputError, match="'customer_id' is empty in 1 of 2 rows") as error:
        read_sales(text)
    assert "--set" not in str(error.value)


def test_a_file_with_no_prices_is_mined_by_units(read_sales):
    text = "receipt,date,item,qty,type\n1,2026-03-13,A,2,Sale\n1,2026-03-13,B,1,Sale\n2,2026-03-13,A,1,Return"
    with pytest.raises(InputError, match=r"catalogue\.file.*fields\.measure=units"):
        read_sales(text)
    result = read_sales(text, measure="units")
    assert (result.utilities, result.batch.measure) == ([2, 1, -1], "utility")
    assert read_sales(EXPORTS["etsy"], measure="units").utilities == [2, 1, 3]


def test_a_message_discount_is_reconciled_with_its_total(read_sales):
    def format_order(order_id, discount, total):
        items = [{"sku": "A", "qty": 2, "line_total": 8}, {"sku": "B", "qty": 1, "line_total": 2}]
        order = {"id": order_id, "created_at": "2026-03-13 09:00", "items": items}
        return json.dumps(order | {"discount_amount": discount, "grand_total": total})

    pending = read_sales(f"{format_order(1, 5, 5)}\n{format_order(2, 0, 10)}", name="orders.jsonl")
    assert pending.utilities == [4, 1, 8, 2]
    applied = read_sales(f"{format_order(1, 5, 10)}\n{format_order(2, 0, 10)}", name="orders.jsonl")
    assert applied.utilities == [8, 2, 8, 2]
