"""Select vendor presets, and apply the rules that their `[fields]` cannot express."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from streamminer.model.errors import SettingsError
from streamminer_connectors.decoding.flattening import FlatRow
from streamminer_connectors.decoding.paths import get_by_path
from streamminer_connectors.inference.presets import Preset, load_presets
from streamminer_connectors.serialization.json import DecodeError

type Order = dict[str, Any]

_UTC_AS_OFFSET = re.compile(r"(:\d\d(?:\.\d+)?)(?:\+00:?00)?$")


def get_vendor(preset: Preset | None) -> str:
    return preset.name.partition("-")[0] if preset else ""


def select_presets(name: str | bool | None) -> list[Preset]:
    """Return the message presets that the setting `fields.preset` = `name` allows."""
    all_presets = load_presets("message")
    if not isinstance(name, str):
        return all_presets if name is None else []
    vendor = name.lower().partition("-")[0]
    if selected := [preset for preset in all_presets if get_vendor(preset) == vendor]:
        return selected
    vendors = ", ".join(sorted({get_vendor(preset) for preset in all_presets if not preset.refuse}))
    raise SettingsError(f"fields.preset is {name!r}; for messages it may be one of {vendors}.")


def apply_vendor_conventions(preset: Preset, basket_row: FlatRow, lines: list[FlatRow]) -> None:
    """Apply the `utc` and `false_is_null` options of `preset` in place.

    Some vendors write UTC as +0000 or without a zone, which would be read as local time.
    """
    for name in preset.message.get("utc", ()):
        if type(basket_row.get(name)) is str:
            basket_row[name] = _UTC_AS_OFFSET.sub(r"\1Z", basket_row[name], count=1)
    if preset.message.get("false_is_null"):
        for row in (basket_row, *lines):
            for name in [name for name, value in row.items() if value is False]:
                del row[name]


def has_normalizer(preset: Preset) -> bool:
    return preset.name in _NORMALIZERS


def normalize_order(preset: Preset, order: Order) -> Order:
    """Return `order` with the values that `preset` maps. Raises `DecodeError`."""
    if (normalize := _NORMALIZERS.get(preset.name)) is None:
        return order
    try:
        return normalize(order)
    except ArithmeticError, AttributeError, TypeError, LookupError:
        raise DecodeError(
            f"this {preset.title} has a line or an amount of the wrong type",
            code="invalid_vendor_order",
        ) from None


def _get_number(value: Any, path: str) -> Decimal:
    """Return the number at `path`, the sum if the path crosses a list, or 0."""
    value_at_path = get_by_path(value, path)
    parts = value_at_path if type(value_at_path) is list else [value_at_path]
    return sum((Decimal(str(part or 0)) for part in parts), Decimal())


def _normalize_zettle_purchase(purchase: Order) -> Order:
    """Subtract the service charge and gift cards from the total that the products share."""
    charge = purchase.get("serviceCharge") or {}
    gross = abs(_get_number(charge, "amount") * (_get_number(charge, "quantity") or 1))
    excluded = round(gross / (1 + _get_number(charge, "vatPercentage") / 100))
    total = _get_number(purchase, "amount")
    excluded *= -1 if total < 0 else 1
    for product in purchase["products"] or ():
        if product.get("type") != "GIFTCARD":
            continue
        face_value = _get_number(product, "unitPrice") * _get_number(product, "quantity")
        excluded += round(_get_number(product, "rowTaxableAmount") or face_value)
    return purchase | {"amount": total - excluded} if excluded else purchase


def _normalize_shopify_refund(refund: Order) -> Order:
    """A refund sent alone lacks `taxes_included`, which its tax rates and amounts imply."""
    if "taxes_included" in refund:
        return refund
    tax = if_added = if_included = Decimal()
    for line in refund["refund_line_items"] or ():
        subtotal = _get_number(line, "subtotal")
        rate = _get_number(line, "line_item.tax_lines.rate")
        if _get_number(line, "total_tax") and not rate:
            raise DecodeError(
                "this Shopify refund has tax but no line_item.tax_lines.rate, so it does not show "
                "whether subtotal includes the tax. Send the updated order instead",
                code="unknown_tax_basis",
            )
        tax += _get_number(line, "total_tax")
        if_added += subtotal * rate
        if_included += subtotal * rate / (1 + rate)
    return refund | {"taxes_included": abs(tax - if_included) < abs(tax - if_added)}


def _normalize_odoo_order(order: Order) -> Order:
    """Give each subtotal the sign of qty × price_unit. Odoo 19 omits it in a refund."""
    lines = []
    for command in order["lines"] or ():
        line = command[-1] if type(command) is list and command else command
        if type(line) is dict and line.get("price_subtotal") and _get_number(line, "qty") < 0:
            subtotal = abs(_get_number(line, "price_subtotal"))
            is_discount = _get_number(line, "price_unit") < 0
            line = line | {"price_subtotal": subtotal if is_discount else -subtotal}
        lines.append(line)
    return order | {"lines": lines}


def _normalize_magento_order(order: Order) -> Order:
    """Drop child items, whose parent has the row total. A bundle's children have its discount."""
    parents = {item.get("item_id", index): dict(item) for index, item in enumerate(order["items"])}
    children = [
        parents.pop(key) for key, item in list(parents.items()) if item.get("parent_item_id")
    ]
    for name in ("discount_amount", "discount_tax_compensation_amount"):
        undiscounted_ids = {key for key, parent in parents.items() if not _get_number(parent, name)}
        for child in children:
            if child["parent_item_id"] in undiscounted_ids:
                parent = parents[child["parent_item_id"]]
                parent[name] = _get_number(parent, name) + _get_number(child, name)
    return order | {"items": list(parents.values())}


def _normalize_woocommerce_order(order: Order) -> Order:
    """A `variation_id` of 0 means that the product has no variations."""
    lines = [
        line | {"variation_id": line.get("variation_id") or None} for line in order["line_items"]
    ]
    return order | {"line_items": lines}


def _normalize_amazon_order(order: Order) -> Order:
    """Turn the ITEM and DISCOUNT entries of `proceeds.breakdowns` into fields."""
    items = []
    for item in order["orderItems"]:
        by_type = {
            entry.get("type"): entry for entry in get_by_path(item, "proceeds.breakdowns") or ()
        }
        discount = by_type.get("DISCOUNT", {})
        details = discount.get("detailedBreakdowns")
        if details:
            item_details = [entry for entry in details if entry.get("subtype") == "ITEM"]
            reduction = _get_number(item_details, "value.amount")
        else:
            reduction = _get_number(discount, "subtotal.amount")
        proceeds = {"item": get_by_path(by_type, "ITEM.subtotal"), "discount": abs(reduction)}
        items.append(item | {"proceeds": proceeds})
    return order | {"orderItems": items}


_NORMALIZERS: dict[str, Callable[[Order], Order]] = {
    "amazon-order": _normalize_amazon_order,
    "magento-order": _normalize_magento_order,
    "odoo-order": _normalize_odoo_order,
    "shopify-refund": _normalize_shopify_refund,
    "woocommerce-order": _normalize_woocommerce_order,
    "zettle-purchase": _normalize_zettle_purchase,
}
