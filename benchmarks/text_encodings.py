"""Measure how often each encoding detector decodes simulated sales exports correctly.

    python -m benchmarks.text_encodings

chardet, cchardet and charset-normalizer are measured too, if they are installed.
"""

import random
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import rs_chardet

from streamminer_connectors.sources.files.encoding import detect_encoding

CANDIDATE_ENCODINGS = ["utf-8", "cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949", "cp950"]
FILES_PER_CELL = 40
ROW_COUNTS = (3, 10, 100)
ENGLISH_HEADER = "order_id;date;product;quantity;unit_price"

# For each language: the encoding, a header and product names.
LANGUAGES = {
    "Chinese": (
        "gbk",
        "订单号;日期;商品名称;数量;单价",
        "茉莉花茶,纯牛奶,全麦面包,酱油,东北大米,矿泉水,鸡蛋,红富士苹果,方便面,洗衣液,豆腐,花生油",
    ),
    "Japanese": (
        "cp932",
        "伝票番号;日付;商品名;数量;単価",
        "緑茶,おにぎり 鮭,食パン,牛乳,カレーライス,納豆,ｺｰﾋｰ,味噌汁,たまご,唐揚げ弁当,醤油,りんご",
    ),
    "Korean": (
        "cp949",
        "주문번호;날짜;상품명;수량;단가",
        "녹차,우유,식빵,김치,라면,생수,계란,사과,두부,아메리카노,삼각김밥,고추장",
    ),
    "Polish": (
        "cp1250",
        "Nr paragonu;Data;Nazwa towaru;Ilość;Cena",
        "Chleb żytni,Masło,Ser żółty,Mąka pszenna,Jabłka,Śmietana,Kiełbasa,Herbata,Ogórki,Pierś",
    ),
    "Czech": (
        "cp1250",
        "Číslo účtenky;Datum;Zboží;Množství;Cena",
        "Chléb,Máslo,Rohlík,Sýr eidam,Čaj černý,Kuřecí prsa,Mléko,Pivo ležák,Šunka,Rýže,Těstoviny",
    ),
    "Russian": (
        "cp1251",
        "Номер чека;Дата;Товар;Количество;Цена",
        "Хлеб ржаной,Молоко,Сыр,Чай чёрный,Гречка,Сметана,Яблоки,Колбаса,Сахар,Печенье,Кефир",
    ),
    "German": (
        "cp1252",
        "Bon;Datum;Artikel;Stück;Preis",
        "Käse,Brötchen,Müsli,Weißbier,Milch,Äpfel,Grüner Tee,Butter,Olivenöl,Würstchen,Kaffee",
    ),
    "French": (
        "cp1252",
        "N° ticket;Date;Libellé;Qté;Prix",
        "Café crème,Baguette,Thé vert,Pâté,Crêpe,Œufs,Bière,Gâteau,Pêches,Fromage râpé,Maïs",
    ),
    "Spanish": (
        "cp1252",
        "Nº ticket;Fecha;Artículo;Cantidad;Precio",
        "Jamón,Piña,Café,Azúcar,Pan,Limón,Atún,Champiñones,Leche,Plátano,Calabacín",
    ),
    "Portuguese": (
        "cp1252",
        "Pedido;Data;Descrição;Quantidade;Preço",
        "Pão,Açúcar,Feijão,Maçã,Café,Leite,Limão,Pêssego,Água,Arroz,Guaraná",
    ),
    "Danish": (
        "cp1252",
        "Bon;Dato;Vare;Antal;Beløb",
        "Rugbrød,Smør,Mælk,Æbler,Øl,Blåbær,Kaffe,Pålæg,Ost,Fløde,Gulerødder",
    ),
    "English": (
        "cp1252",
        "Receipt;Date;Item;Qty;Price (£)",
        "Tea,Chef’s pie,Café latte,Gift card £10,Scone,Jalapeño dip,Soup – large,Crisps,Milk",
    ),
    "English, £ only": ("cp1252", ENGLISH_HEADER, "Tea,Gift card £10,Voucher £5,Scone,Milk"),
}


def simulate_export(language: str, row_count: int, generator: random.Random) -> str:
    """Return an export with non-ASCII text. Half of the exports have an English header."""
    _, header, products = LANGUAGES[language]
    while True:
        lines = [generator.choice([header, ENGLISH_HEADER])]
        lines += [
            f"{1000 + row // 2};2026-03-{generator.randint(1, 28):02};"
            f"{generator.choice(products.split(','))};{generator.randint(1, 4)};"
            f"{generator.randint(50, 2000) / 100:.2f}"
            for row in range(row_count)
        ]
        if not (text := "\r\n".join(lines)).isascii():
            return text


def detect_with(module_name: str, data: bytes) -> str | None:
    """Return the result of one call, limited to `CANDIDATE_ENCODINGS` if the library can be."""
    module = import_module(module_name)
    if module_name == "charset_normalizer":
        match = module.from_bytes(data, cp_isolation=CANDIDATE_ENCODINGS).best()
        return match and match.encoding
    options = {"include_encodings": CANDIDATE_ENCODINGS} if module_name == "chardet" else {}
    return module.detect(data, **options)["encoding"]


def get_detectors() -> dict[str, Callable[[bytes], str | None]]:
    module_names = filter(find_spec, ("chardet", "cchardet", "charset_normalizer"))
    return {
        "streamminer": detect_encoding,
        "rs-chardet, whole file": rs_chardet.detect_rs_enc_name,
        **{name: partial(detect_with, name) for name in module_names},
    }


def is_decoded_correctly(text: str, encoding: str, detect: Callable[[bytes], str | None]) -> bool:
    data = text.encode(encoding)
    try:
        return data.decode(detect(data) or "ascii") == text
    except LookupError, UnicodeError:
        return False


def main() -> None:
    detectors = get_detectors()
    print(f"Correct of {FILES_PER_CELL} files, with {' / '.join(map(str, ROW_COUNTS))} rows\n")
    print("| Language | Encoding |", " | ".join(detectors), "|")
    print("|---" * (2 + len(detectors)) + "|")
    for language, (encoding, _, _) in LANGUAGES.items():
        generator = random.Random(language)
        samples = [
            [simulate_export(language, row_count, generator) for _ in range(FILES_PER_CELL)]
            for row_count in ROW_COUNTS
        ]
        cells = []
        for detect in detectors.values():
            counts = [
                sum(is_decoded_correctly(text, encoding, detect) for text in texts)
                for texts in samples
            ]
            cells.append(" / ".join(map(str, counts)))
        print(f"| {language} | {encoding} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
