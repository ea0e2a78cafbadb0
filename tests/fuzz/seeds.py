"""Synthetic seed inputs for each target. A message's first byte selects the settings."""

import json
from typing import Any

_LINE = {"item": "A1", "name": "Tea", "quantity": 2, "price": 2.5, "cost": 0.6}
_BASKET = {"id": "r-1", "time": "2026-03-13T09:15:00+01:00", "stream": "s", "lines": [_LINE]}
_ROW = {"id": 5, "order_id": 1, "sold_at": 1773393300000000, "sku": "A", "qty": 2}
_TYPES = [
    {"field": "sold_at", "name": "io.debezium.time.MicroTimestamp"},
    {
        "field": "unit_price",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2"},
    },
]
_MONEY = {"amount": 250, "currency": "USD"}
_MESSAGES: list[Any] = [
    _BASKET,
    {"orders": [_BASKET | {"currency": "eur", "time": 1773393300}]},
    _ROW | {"unit_price": {"amount": "2,50"}, "discounts": [{"amount": 1}], "status": "void"},
    {"specversion": "1.0", "type": "sale", "time": "2026-03-13T09:15:00Z", "data": _BASKET},
    {"op": "u", "after": _ROW | {"unit_price": {"scale": 2, "value": "APo="}}},
    {"op": "d", "before": {"id": 5}},
    {"op": "c", "after": json.dumps({"_id": {"$oid": "a1"}} | _BASKET)},
    {
        "schema": {"type": "struct", "fields": [{"field": "after", "fields": _TYPES}]},
        "payload": {"op": "c", "after": _ROW | {"unit_price": "APo="}},
    },
    {
        "id": "q",
        "location_id": "L",
        "state": "COMPLETED",
        "closed_at": "2026-03-13T09:15:00Z",
        "total_money": _MONEY,
        "line_items": [{"name": "Tea", "quantity": "1", "total_money": _MONEY}],
        "returns": [{"uid": "u", "return_line_items": [{"name": "Tea", "total_money": _MONEY}]}],
    },
    {
        "purchaseUUID": "z",
        "purchaseNumber": 1,
        "timestamp": "2026-03-13T09:15:00.000+0000",
        "amount": 500,
        "vatAmount": 100,
        "products": [{"name": "Tea", "quantity": "2", "unitPrice": 250, "vatPercentage": 25}],
    },
]
_TEXTS = [json.dumps(message).encode() for message in _MESSAGES]
_TABLES = [
    "receipt,date,sku,name,qty,unit_price,cost\n1,2026-03-13 09:15,007,Tea,2,2.5,1\n"
    '1,2026-03-13 09:15,012,"Pizza, 12""",1,9,4\n2,2026-03-14 10:00,007,Tea,-1,2.5,1\n',
    "Bericht\n\nBon;Datum;Uhrzeit;Artikel;Menge;Preis;Rabatt;MwSt;Umsatz brutto;Status\n"
    "1;13.03.26;9:15;Käse;2;2,50 €;0;19%;5,00;ok\n;;;Brot;1;1.200,00;10;7%;(3,00);void\nSumme;;\n",
    "Name,Created at,Lineitem quantity,Lineitem name,Lineitem price,Subtotal,Taxes,Total\n"
    "#1,2026-03-13 09:15:00 +0000,2,Tea,3,7,1,7\n#1,2026-03-13 09:15:00 +0000,1,Bun,2,,,\n",
    "id\tyear\tmonth\tday\tc5\tc6\tc7\tcategory\tmargin\n1\t2026\t3\t13\t1\t2.5\t2.5\tA\t1\n"
    "1\t2026\t3\t13\t3\t2\t6\tB\t2\n",
    "order|time|item|amount|currency\n5E+17|46094.38|A|1e2|EUR\n2|1773393300|B|$1,234.50|USD\n",
]

SEEDS: dict[str, list[bytes]] = {
    "messages": [bytes([pick]) + text for text in _TEXTS for pick in (0, 1)],
    "registry": [
        b"\0\0\0\0\1\x02\x80\xf4\xf6\x90\x8c\xa9\xa6\x06\x02\x02A\x00\x00\x00\x40\x04\x00\xfa\x00",
        b"\0\0\0\0\2" + _TEXTS[0],
    ],
    "documents": [
        b"\n".join(_TEXTS[:1] * 2),
        b"\n".join(_TEXTS[4:6]),
        json.dumps(_MESSAGES[:1], indent=1).encode(),
        *_TEXTS[1:],
    ],
    "delimited": [*(table.encode() for table in _TABLES), _TABLES[1].encode("utf-16")],
    "spmf": [
        b"1 2 3:9:2 3 4\n2 3:5:1 4\n",
        b"# A comment\n@CONVERTED_FROM_TEXT\n@ITEM=1=tea\n1 2:1:-2 3:0\n2:7:7:12\n",
    ],
}
