// The chat's choice of model: the base, or one of its tuned versions.

import { fill, find, html, keep } from "./dom.js";
import { get } from "./server.js";

/** @type {HTMLSelectElement} */
const chooser = find("#chosen-model");

/** The name of the chosen version, or nothing for the base model. */
export function chosenVersion() {
  return chooser.value;
}

export async function listModels() {
  const [base, ...versions] = /** @type {{data: [{id: string}, ...{id: string, alias_of?: string}[]]}} */ (await get("v1/models")).data;
  const chosen = chosenVersion();
  // A chosen version stays when the list loses it, so that the next answer says why, and does not come from another model.
  const names = new Set(["", ...versions.filter((model) => !model.alias_of).map(({ id }) => id)]).add(chosen);
  const create = (/** @type {{id: string}} */ { id }) => html("option", { value: id });
  keep(chooser, [...names].map((id) => ({ id })), create, (option, { id }) => fill(option, [id || base.id]));
  if (chooser.value !== chosen) chooser.value = chosen;
  chooser.hidden = names.size < 2;
}
