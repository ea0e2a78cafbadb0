"""Invented exports in the layouts of many POS systems and countries, read with no mapping."""

# ruff: noqa: E501

import tomllib

import pytest

from streamminer.model.errors import InputError

# Each has two baskets, and lines whose net utilities are 5.00, 1.20 and 7.50.
EXPORTS = {
    "german": """Bon-Nr.;Datum;Uhrzeit;Filiale;Art.-Nr.;Bezeichnung;Menge;Einzelpreis (€);Gesamtpreis
17;02.03.2026;09:15;Mitte;007;Käse;2;2,50;5,00
17;02.03.2026;09:15;Mitte;012;Brot;1;1,20;1,20
18;02.03.2026;09:20;Mitte;007;Käse;3;2,50;7,50""",
    "german, gross with a rate": """Belegnummer;Belegdatum;Artikelnummer;Anzahl;Umsatz brutto;MwSt-Satz
1;02.03.26;A;2;5,95;19
1;02.03.26;B;1;1,284;7
2;02.03.26;A;3;8,925;19""",
    "french": """N° de ticket;Date de vente;Heure;Code article;Libellé;Qté;Prix unitaire TTC;Total TTC;Total HT
1;13/03/2026;9h15;A;Café;2;3,00;6,00 €;5,00 €
1;13/03/2026;9h15;B;Pain;1;1,44;1,44 €;1,20 €
2;13/03/2026;10h02;A;Café;3;3,00;9,00 €;7,50 €""",
    "spanish": """Nº Factura;Fecha;Código;Descripción;Cantidad;Precio;% Dto.
F1;13/03/2026;A;Café;2;2,50;0
F1;13/03/2026;B;Pan;1;1,50;20
F2;13/03/2026;A;Café;3;2,50;0""",
    "italian": """Numero scontrino;Data;Ora;Codice articolo;Descrizione;Q.tà;Prezzo unitario;Importo
1;13-mar-2026;09.15;A;Caffè;2;2,5;5
1;13-mar-2026;09.15;B;Pane;1;1,2;1,2
2;13-mar-2026;09.30;A;Caffè;3;2,5;7,5""",
    "portuguese": """Nº do pedido;Data da venda;Produto;Quantidade;Valor unitário;Valor total
1;13/03/2026;Café;2;R$ 2,50;R$ 5,00
1;13/03/2026;Pão;1;R$ 1,20;R$ 1,20
2;13/03/2026;Café;3;R$ 2,50;R$ 7,50""",
    "dutch": """Bonnummer;Datum;Tijd;Artikelcode;Omschrijving;Aantal;Verkoopprijs;Inkoopprijs
1;13-3-2026;9:15;A;Kaas;2;3,50;1,00
1;13-3-2026;9:15;B;Brood;1;2,00;0,80
2;13-3-2026;9:30;A;Kaas;3;3,50;1,00""",
    "polish": """Nr paragonu;Data sprzedaży;Nazwa towaru;Ilość;Cena netto;Wartość netto;Wartość brutto
1;2026-03-13;Ser;2;2,50;5,00 zł;6,15 zł
1;2026-03-13;Chleb;1;1,20;1,20 zł;1,48 zł
2;2026-03-13;Ser;3;2,50;7,50 zł;9,23 zł""",
    "swedish": """Kvittonummer\tDatum\tTid\tNamn\tAntal\tBelopp inkl. moms\tMoms
1\t2026-03-13\t09:15\tOst\t2\t6,25 kr\t1,25
1\t2026-03-13\t09:15\tBröd\t1\t1,50 kr\t0,30
2\t2026-03-13\t09:30\tOst\t3\t9,38 kr\t1,88""",
    "erp": """Billing Document|Item|Billing Date|Material|Material Description|Billed Quantity|Net Value|Doc. Currency
9001|10|20260313|000123|Cheese|2.000|5.00|EUR
9001|20|20260313|000456|Bread|1.000|1.20|EUR
9002|10|20260313|000123|Cheese|3.000|7.50|EUR""",
    "price is the line's": """Order,Date,Product,Qty,Price
1,2026-03-13,A,2,5.00
1,2026-03-13,B,1,1.20
2,2026-03-13,A,3,7.50""",
    "amount is the quantity": """ORDER_ID,ORDER_DT,PRODUCT_ID,AMOUNT,SALES_PRICE
1,2026-03-13,A,2,5.00
1,2026-03-13,B,1,1.20
2,2026-03-13,A,3,7.50""",
    "the order's total on every row": """Order ID,Date,Item,Qty,Unit Price,Total
1,2026-03-13,A,2,2.50,6.20
1,2026-03-13,B,1,1.20,6.20
2,2026-03-13,A,3,2.50,7.50""",
    "tax on top": """Invoice ID,Date,Product,Unit price,Quantity,Tax,Total
1,2026-03-13,A,2.50,2,0.50,5.50
1,2026-03-13,B,1.20,1,0.12,1.32
2,2026-03-13,A,2.50,3,0.75,8.25""",
    "gross less a discount": """Receipt,Date,Item,Qty,Gross Sales,Discount Amount
1,2026-03-13,A,2,$5.50,($0.50)
1,2026-03-13,B,1,$1.20,$0.00
2,2026-03-13,A,3,$8.25,-$0.75""",
    "profit": """Row ID,Order ID,Order Date,Ship Date,Customer Name,Product ID,Product Name,Sales,Quantity,Discount,Profit
1,CA-1,3/13/2026,3/15/2026,X,A,Desk,50,2,0.2,5
2,CA-1,3/13/2026,3/15/2026,X,B,Pen,3,1,0,1.2
3,CA-2,3/13/2026,3/16/2026,Y,A,Desk,75,3,0.2,7.5""",
    "cents": """transactionId,createdAt,sku,qty,unit_price_cents
1,1773393300,A,2,250
1,1773393300,B,1,120
2,1773393400,A,3,250""",
    "two tills with one number": """Till,Receipt No,Date,PLU,Qty,Line Total
1,5,13 March 2026,A,2,5.00
1,5,13 March 2026,B,1,1.20
2,5,13 March 2026,A,3,7.50""",
    "heads and payments among the lines": """Date,Receipt Number,Line Type,Quantity,Subtotal,Sales Tax,Total,Details,Status,Sku
2026-03-13 09:15:00,1,Sale,3,6.20,0.62,6.82,2 X A + 1 X B,CLOSED,
2026-03-13 09:15:00,1,Sale Line,2,5.00,0.50,5.50,Cheese,CLOSED,A
2026-03-13 09:15:00,1,Sale Line,1,1.20,0.12,1.32,Bread,CLOSED,B
2026-03-13 09:15:00,1,Payment,,,,,Cash,CLOSED,
2026-03-13 09:30:00,2,Sale Line,3,7.50,0.75,8.25,Cheese,CLOSED,A
2026-03-13 09:40:00,3,Sale Line,1,2.50,0.25,2.75,Cheese,VOIDED,A""",
    "an id on the first row only": """Order Number,Order Date,Item Name,Quantity,Unit Price
1,"Friday, March 13, 2026 9:15 AM",A,2,2.50
,,B,1,1.20
,,Subtotal,,6.20
2,"Friday, March 13, 2026 1:15 PM",A,3,2.50""",
    "list and final price": """Date,Time,Receipt number,Name,Quantity,Price (GBP),Discount (GBP),Final price (GBP)
2026-03-13,09:15,1,Cheese,2,2.75,-0.50,5.00
2026-03-13,09:15,1,Bread,1,1.20,0,1.20
2026-03-13,09:30,2,Cheese,3,2.75,-0.75,7.50""",
    "turkish": """Fiş No;Tarih;Saat;Ürün Adı;Miktar;Birim Fiyat
1;13.03.2026;09:15;Çay;2;2,50
1;13.03.2026;09:15;Simit;1;1,20
2;13.03.2026;09:25;Çay;3;2,50""",
    "russian": """Номер чека;Дата;Наименование;Кол-во;Цена;Сумма
1;13.03.2026;Чай;2;2,50;5,00
1;13.03.2026;Хлеб;1;1,20;1,20
2;13.03.2026;Чай;3;2,50;7,50""",
    "hungarian": """Nyugtaszám;Dátum;Cikkszám;Mennyiség;Egységár
1;2026. 03. 13. 9:15;A;2;2,50
1;2026. 03. 13. 9:15;B;1;1,20
2;2026. 03. 13. 9:25;A;3;2,50""",
    "plural qualifiers": """Date;Article;Qté;Ventes brutes;Réductions;Ventes nettes;Nº de transaction
13/03/2026;Thé;2;5,50;-0,50;5,00;T1
13/03/2026;Pain;1;1,20;0;1,20;T1
13/03/2026;Thé;3;7,50;0;7,50;T2""",
    "abbreviations": """SHOP_DATE,STORE_NBR,TXN_ID,PROD_NBR,transaction_qty,TOT_SALES
20260313,1,1,5,2,5
20260313,1,1,66,1,1.2
20260313,1,2,5,3,7.5""",
    "names that mean nothing": """receipt,c2,c3,item,c5,c6,c7
1,2026-03-13,09:15,A,2.50,2,5.00
1,2026-03-13,09:15,B,1.20,1,1.20
2,2026-03-13,09:30,A,2.50,3,7.50""",
    "a date in three columns": """receipt,year,month,day,sku,qty,unit_price
1,2026,3,13,A,2,2.5
1,2026,3,13,B,1,1.2
2,2026,3,2,A,3,2.5""",
    "categories alone": """Invoice,Date,Product line,Quantity,Unit price
1,2026-03-13,Food,2,2.5
1,2026-03-13,Toys,1,1.2
2,2026-03-13,Food,3,2.5""",
    "a cost that is what was paid": """Transaction_ID,Date,Product,Quantity,Unit_Price,Total_Cost
1,2026-03-13,A,2,2.5,5
1,2026-03-13,B,1,1.2,1.2
2,2026-03-13,A,3,2.5,7.5""",
    "a cost price that is the line's": """Receipt,Date,Item,Qty,Unit Price,Cost Price
1,2026-03-13,A,2,3.5,2
1,2026-03-13,B,1,2.2,1
2,2026-03-13,A,3,3.5,3""",
    "a net amount that has tax": """Bill No,Bill Date,Item Name,Qty,Rate,Amount,CGST,SGST,Net Amount
1,13-03-2026,A,2,2.5,5,0.45,0.45,5.9
1,13-03-2026,B,1,1.2,1.2,0.11,0.11,1.42
2,13-03-2026,A,3,2.5,7.5,0.68,0.68,8.86""",
    "a column for each rate": """Receipt,Date,Item,Qty,Unit price,VAT 10%,VAT 20%,Total
1,2026-03-13,A,2,2.5,0.5,0,5.5
1,2026-03-13,B,1,1.2,0,0.24,1.44
2,2026-03-13,A,3,2.5,0.75,0,8.25""",
    "a sale that is money": """ID,Date,Item,Bottles Sold,Shelf,Sale
1,2026-03-13,A,2,2.5,5
1,2026-03-13,B,1,1.2,1.2
2,2026-03-13,A,3,2.5,7.5""",
    "loyverse": """Date,Receipt number,Receipt type,Category,SKU,Item,Variant,Quantity,Gross sales,Discounts,Net sales,Cost of goods,Gross profit,Taxes,POS,Store,Status
13/03/2026 09:15,1-1,Sale,Food,10001,Cheese,,2.000,8.00,1.00,7.00,2.00,5.00,0.00,POS 1,Main,Closed
13/03/2026 09:15,1-1,Sale,Food,10002,Bread,,1.000,2.00,0.00,2.00,0.80,1.20,0.00,POS 1,Main,Closed
13/03/2026 09:20,1-2,Sale,Food,10002,Bread,,1.000,2.00,0.00,2.00,0.80,1.20,0.00,POS 1,Main,Cancelled
13/03/2026 09:30,1-3,Sale,Food,10001,Cheese,,3.000,12.00,1.50,10.50,3.00,7.50,0.00,POS 1,Main,Closed""",
    "clover": """Line Item Date,Item ID,Order ID,Item Name,Currency,Per Unit Quantity,Item Revenue,Total Discount,Item Total,Tax Amount,Refunded,Order Payment State
13-Mar-2026 09:15 AM EDT,A1,X1,Cheese,USD,,5.50,-0.50,5.00,0.30,false,Paid
13-Mar-2026 09:15 AM EDT,B1,X1,Bread,USD,,1.20,0.00,1.20,0.07,false,Paid
13-Mar-2026 09:16 AM EDT,B1,X1,Bread,USD,,1.20,0.00,1.20,0.07,true,Paid
13-Mar-2026 01:15 PM EDT,A1,X2,Cheese,USD,,7.50,0.00,7.50,0.45,false,Paid""",
    "amazon, with promotions": """amazon-order-id\tpurchase-date\torder-status\tproduct-name\tsku\tquantity\tcurrency\titem-price\titem-tax\tshipping-price\titem-promotion-discount\tship-promotion-discount
11-1\t2026-03-13T09:15:00+00:00\tShipped\tTea\tT\t2\tUSD\t6.00\t0.40\t3.00\t1.00\t3.00
11-1\t2026-03-13T09:15:00+00:00\tShipped\tJam\tJ\t1\tUSD\t1.20\t0.10\t\t\t
11-2\t2026-03-14T09:15:00+00:00\tCancelled\tTea\tT\t0\t\t\t\t\t\t
11-3\t2026-03-14T10:15:00+00:00\tShipped\tTea\tT\t3\tUSD\t9.00\t0.60\t\t-1.50\t""",
    "odoo": """Order Ref,Date,Status,Total,Order Lines/Product,Order Lines/Quantity,Order Lines/Subtotal w/o Tax,Order Lines/Subtotal
Shop/1,2026-03-13 09:15:00,Posted,6.82,[A] Cheese,2.0,5.00,5.50
,,,,[B] Bread,1.0,1.20,1.32
Shop/2,2026-03-13 09:20:00,Cancelled,4.07,[B] Bread,1.0,1.20,1.32
,,,,[A] Cheese,1.0,2.50,2.75
Shop/3,2026-03-13 09:30:00,Paid,8.25,[A] Cheese,3.0,7.50,8.25""",
    "shopify, tax in the prices": """Name,Financial Status,Currency,Subtotal,Shipping,Taxes,Total,Created at,Lineitem quantity,Lineitem name,Lineitem price,Cancelled at
#1,paid,GBP,7.44,0.00,1.24,7.44,2026-03-13 09:15:00 +0000,2,Cheese,3.00,
#1,,,,,,,2026-03-13 09:15:00 +0000,1,Bread,1.44,
#2,paid,GBP,9.00,0.00,1.50,9.00,2026-03-13 09:30:00 +0000,3,Cheese,4.00,
#3,refunded,GBP,4.44,0.00,0.74,4.44,2026-03-13 09:40:00 +0000,1,Cheese,3.00,2026-03-14
#3,,,,,,,2026-03-13 09:40:00 +0000,1,Bread,1.44,""",
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_needs_no_mapping(read_sales, export):
    result = read_sales(EXPORTS[export])
    assert result.utilities == [5, 1.2, 7.5], result.fields
    assert result.totals == (2, 3, 13.7)
    assert result.items[0] == result.items[2] != result.items[1]
    assert {(time.year, time.month) for time in result.times} == {(2026, 3)}
    assert not result.rejected


HEADER_PREFIX = "order_id,date,item,"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (HEADER_PREFIX + "amount\n1,01/02/2026,A,1\n2,03/02/2026,A,1", "fields.time_format"),
        (HEADER_PREFIX + "amount\n1,13/02/2026,A,1\n2,02/14/2026,A,1", "two orders"),
        (HEADER_PREFIX + 'amount\n1,2026-03-13,A,"1,234"\n2,2026-03-13,A,5', "fields.decimal"),
        (HEADER_PREFIX + "amount\n1,2026-03-13,A,1.990\n2,2026-03-13,A,500", "fields.decimal"),
        (HEADER_PREFIX + "Qty,Price\n1,2026-03-13,A,2,4\n2,2026-03-13,B,1,3", "fields.amount"),
        (
            HEADER_PREFIX + "qty,unit_price,Discount\n1,2026-03-13,A,2,40,5",
            "fields.discount_percent",
        ),
        (
            HEADER_PREFIX + "Adet,unit_price\n1,2026-03-13,A,1,4\n2,2026-03-13,B,3,3",
            "fields.quantity",
        ),
        (
            HEADER_PREFIX + "unit_price,Cart Discount\n1,2026-03-13,A,5,1",
            "fields.order_discount=Cart",
        ),
        (HEADER_PREFIX + "Sales,Margin\n1,2026-03-13,A,5,40", "money or a rate"),
        (
            HEADER_PREFIX + "Sales,Margin\n1,2026-03-13,A,500,35\n2,2026-03-13,A,90,40",
            "money or a rate",
        ),
        (HEADER_PREFIX + "qty,Item Cost\n1,2026-03-13,A,1,4", 'price = "Item Cost"  # check'),
        ("receipt,month,day,item,amount\n1,3,13,A,1", "no year"),
        ("receipt,c2,c3,item,amount\n1,2026-03-13,2026-03-14,A,1", "'c2' or 'c3' may be the time"),
        (HEADER_PREFIX + "amount\n1,2026-03-13,A,€1\n2,2026-03-13,A,£1", "two currencies"),
        (
            HEADER_PREFIX + "amount,currency\n1,2026-03-13,A,1,eur\n2,2026-03-13,A,1,USD",
            "two currencies",
        ),
        (HEADER_PREFIX + "amount\n5E+17,2026-03-13,A,1\n5E+17,2026-03-13,B,1", "spreadsheet"),
        ("Receipt,Date,Total,Payment\n1,2026-03-13,4,Cash", "no item lines"),
        ("Receipt number,Receipt type,Total collected,Payment type,Description\n1,,,,", "by item"),
    ],
)
def test_an_ambiguous_file_raises_and_names_the_setting(read_sales, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_sales(text)


@pytest.mark.filterwarnings("error")
def test_a_non_numeric_quantity_is_reported_as_the_cause(read_sales):
    with pytest.raises(InputError, match="'qty' is 'x1y'"):
        read_sales(HEADER_PREFIX + "qty,unit_price,total\n1,2026-03-13,A,x1y,2,2")


def test_the_mapping_in_an_error_can_be_used_as_it_is(read_sales):
    text = "DT,CUSTOMER_ID,PRODUCT_ID,AMOUNT,SALES_PRICE\n2026-03-13,7,A,2,5\n2026-03-13,7,A,3,7.5"
    with pytest.raises(InputError) as error:
        read_sales(text)
    mapping = tomllib.loads(str(error.value)[str(error.value).index("[fields]") :])["fields"]
    assert "--set fields.basket=CUSTOMER_ID" in str(error.value)
    assert read_sales(text, **mapping).totals == (1, 2, 12.5)


def test_the_item_is_the_column_that_determines_the_price(read_sales):
    rows = [
        f"{index},{index // 2},2026-03-13,{'ML'[index % 2]},{'abc'[index % 3]},1,{index % 3 + 4}"
        for index in range(9)
    ]
    result = read_sales("\n".join(["pizza_id,order_id,date,size,pizza,quantity,unit_price", *rows]))
    assert result.items == list("abc" * 3)
    assert "'pizza' is read as the item" in result.notes


def test_unconfigured_fields_are_still_inferred(read_sales):
    result = read_sales(EXPORTS["german"], item="Bezeichnung", stream=False)
    assert (result.items, result.streams) == (["Käse", "Brot", "Käse"], ["all"] * 3)
    assert result.utilities == [5, 1.2, 7.5]
    with pytest.raises(InputError, match="the nearest is 'Bezeichnung'"):
        read_sales(EXPORTS["german"], item="Bezeichung")


def test_refunds_count_against_sales_however_they_are_signed(read_sales):
    prefix = "order_id,date,item,qty,line_total,type\n1,2026-03-13,A,2,5,Sale\n"
    for refund in ("-1,-2.5,", "-1,2.5,", "1,2.5,Refund", "-1,-2.5,Return", "-1,-2.5,Void"):
        result = read_sales(f"{prefix}2,2026-03-13,A,{refund}")
        assert (result.quantities, result.utilities) == ([2, -1], [5, -2.5]), refund


def test_rounded_ids_fall_back_to_another_column(read_sales):
    result = read_sales(
        "Transaction ID,Order No,Date,EAN,Product name,Amount\n"
        "5E+17,1,2026-03-13,4.71E+12,Tea,1\n5E+17,2,2026-03-13,4.71E+12,Rice,2"
    )
    assert (result.ids, result.items) == (["1", "2"], ["Tea", "Rice"])
    padded = "".join(f"50000001234567{index // 9}000,2026-03-13,A,1\n" for index in range(12))
    with pytest.raises(InputError, match="spreadsheet"):
        read_sales(HEADER_PREFIX + "amount\n" + padded)
