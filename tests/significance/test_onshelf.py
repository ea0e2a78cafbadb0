"""The "significant" filter reports on-shelf itemsets that many baskets support."""

import pytest

import streamminer
from tests.alerts.simulation import FIELDS, SimulatedStore


def mine_itemsets(store, **options):
    findings = streamminer.mine_onshelf(store.to_frame(), fields=FIELDS, **options)
    return {tuple(finding["items"]) for finding in findings}


@pytest.mark.parametrize("seed", range(4))
def test_only_associated_items_form_a_combination(seed):
    store = SimulatedStore(seed).add_sales("beer", 0.2).add_sales("bag", 0.9)
    store.add_sales("crisps", 0.6, within=store.baskets_by_item["beer"]).add_sales("crisps", 0.1)
    itemsets = mine_itemsets(store)
    assert {items for items in itemsets if len(items) > 1} == {("beer", "crisps")}
    assert {("beer",), ("crisps",), ("staple 0",)} <= itemsets
    assert ("bag", "staple 0") in mine_itemsets(store, filter="none")


def test_two_independent_bundles_are_reported_whole_and_separately():
    store = SimulatedStore(items=0).add_sales(["a", "b"], 0.3).add_sales(["c", "d"], 0.3)
    assert mine_itemsets(store.add_sales("e", 1)) == {("a", "b"), ("c", "d"), ("e",)}


def test_an_itemset_that_depends_on_one_basket_is_not_reported():
    store = SimulatedStore().add_sales("hamper", 0.01, profit=0.1)
    store.add_sales("hamper", 1, 2_000, within=store.select_first_basket(10))
    assert ("hamper",) in mine_itemsets(store, filter="none")
    assert ("hamper",) not in mine_itemsets(store)


def test_an_itemset_in_too_few_baskets_is_not_reported():
    store = SimulatedStore()
    for day in range(8):
        store.add_sales("television", 1, 100, within=store.select_first_basket(day))
    assert ("television",) in mine_itemsets(store, filter="none")
    assert ("television",) not in mine_itemsets(store)
