// An ARIA combobox with asynchronous autocompletion.

import { debounce, h, renderIcon, setChildren } from "./dom.js";

let comboboxCount = 0;

/** `fetchOptions(query)` resolves to [{label, note?, value}]. `onSelect` receives the selected `value`. */
export function renderCombobox({ label, placeholder, iconName, fetchOptions, onSelect }) {
  const id = `combobox-${++comboboxCount}`;
  const listbox = h("ul", { id, role: "listbox", "aria-label": label, hidden: true, tabindex: -1 });
  let options = [];
  let loadedQuery = null;
  let activeIndex = 0;

  function setExpanded(isExpanded) {
    listbox.hidden = !isExpanded;
    input.setAttribute("aria-expanded", String(isExpanded));
    input.removeAttribute("aria-activedescendant");
    if (!isExpanded) return;
    const elements = options.map((option, index) =>
      h("li", {
        id: `${id}-${index}`,
        role: "option",
        "aria-selected": String(index === activeIndex),
        onclick: () => selectOption(option),
      }, h("bdi", {}, option.label), h("bdi.note", {}, option.note)),
    );
    setChildren(listbox, elements.length ? elements : h("li.note", { role: "presentation" }, "Nothing matches"));
    if (!elements.length) return;
    input.setAttribute("aria-activedescendant", elements[activeIndex].id);
    elements[activeIndex].scrollIntoView({ block: "nearest" });
  }

  async function loadOptions() {
    const query = input.value;
    if (query === loadedQuery) return;
    const fetchedOptions = await fetchOptions(query);
    if (query !== input.value || query === loadedQuery) return;
    [options, loadedQuery, activeIndex] = [fetchedOptions, query, 0];
    setExpanded(document.activeElement === input);
  }

  function reloadOptions() {
    loadedQuery = null;
    return loadOptions();
  }

  function selectOption(option) {
    input.value = "";
    setExpanded(false);
    onSelect(option.value);
  }

  async function handleKeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (listbox.hidden) return reloadOptions();
      activeIndex = (activeIndex + step + options.length) % (options.length || 1);
      setExpanded(true);
    } else if (event.key === "Escape") setExpanded(false);
    else if (event.key === "Enter" && (input.value || !listbox.hidden)) {
      await loadOptions();
      if (options.length) selectOption(options[activeIndex]);
    }
  }

  const input = h("input", {
    role: "combobox",
    placeholder,
    maxlength: 200,
    autocomplete: "off",
    "aria-label": label,
    "aria-controls": id,
    "aria-expanded": "false",
    "aria-autocomplete": "list",
    "data-key": label,
    onclick: reloadOptions,
    oninput: debounce(loadOptions),
    onblur: () => setExpanded(false),
    onkeydown: handleKeydown,
  });
  // Keep the focus in the input: a blur would hide the list before the click arrives.
  listbox.addEventListener("mousedown", (event) => event.preventDefault());
  return h("div.combobox", {}, h("label.field", {}, renderIcon(iconName), input), listbox);
}
