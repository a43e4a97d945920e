// Modal dialogs. Esc and a button close each of them.

import { createButton, createElement, createKeyHint } from "./dom.js";

const MAX_UNFILTERED_CHOICES = 12;
const MAX_RENDERED_CHOICES = 100;

/**
 * Show a dialog. `buildContent(submit)` returns {body, buttons}; `submit(value)` closes it.
 * Resolves to the submitted value, or to undefined if the dialog is canceled.
 */
export function openDialog(title, buildContent, { className = "", cancelText = "Cancel" } = {}) {
  const { promise, resolve } = Promise.withResolvers();
  const dialog = createElement("dialog", { className, ariaLabel: title });
  const submit = (value) => {
    dialog.close();
    dialog.remove();
    resolve(value);
  };
  const { body, buttons = [] } = buildContent(submit, dialog);
  const cancelButton = createButton(cancelText, () => submit(undefined));
  dialog.append(
    createElement("h2", {}, title),
    createElement("div", { className: "dialog-body" }, ...body),
    createElement("footer", {}, cancelButton, ...buttons),
  );
  dialog.oncancel = () => submit(undefined);
  dialog.addEventListener("keydown", (event) => event.stopPropagation());
  document.body.append(dialog);
  dialog.showModal();
  return promise;
}

/** Move the focus among the buttons of `container` if `event` is a vertical arrow key. */
export function moveFocusByArrow(event, container) {
  const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!offset) return;
  event.preventDefault();
  const buttons = [...container.querySelectorAll("button")];
  buttons[buttons.indexOf(document.activeElement) + offset]?.focus();
}

/** Offer `choices`, each {value, text, content?}. A long list has a search field. */
export function promptChoice(title, choices) {
  const hasSearch = choices.length > MAX_UNFILTERED_CHOICES;
  const buildContent = (submit, dialog) => {
    const list = createElement("div", { className: "choices" });
    const search = createElement("input", { placeholder: "Search", ariaLabel: "Search" });
    const createChoice = ({ value, text, content = [text] }, index) => {
      const keyHint = !hasSearch && index < 9 && createKeyHint(index + 1);
      return createElement("button", { onclick: () => submit(value) }, keyHint, ...content);
    };
    search.oninput = () => {
      const term = search.value.trim().toLowerCase();
      const matches = choices.filter(({ text }) => text.toLowerCase().includes(term));
      list.replaceChildren(...matches.slice(0, MAX_RENDERED_CHOICES).map(createChoice));
    };
    search.oninput();
    dialog.onkeydown = (event) => {
      moveFocusByArrow(event, list);
      const isSearchSubmit = event.target === search && event.key === "Enter";
      const button = list.children[isSearchSubmit ? 0 : hasSearch ? -1 : event.key - 1];
      if (!button) return;
      event.preventDefault();
      button.click();
    };
    return { body: [hasSearch && search, list] };
  };
  return openDialog(title, buildContent, { className: "choice-dialog" });
}

/** Ask for one non-empty line of text. */
export function promptText(title, label, value = "") {
  return openDialog(title, (submit) => {
    const input = createElement("input", { value, maxLength: 80, required: true });
    const submitText = () => {
      input.value = input.value.trim();
      if (input.reportValidity()) submit(input.value);
    };
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      submitText();
    };
    return {
      body: [createElement("label", { className: "field" }, label, input)],
      buttons: [createButton("Save", submitText, { className: "primary" })],
    };
  });
}

/** Resolves to true if the user presses the button `actionText`. */
export function promptConfirmation(title, text, actionText) {
  return openDialog(title, (submit) => ({
    body: [createElement("p", {}, text)],
    buttons: [createButton(actionText, () => submit(true), { className: "primary" })],
  }));
}
