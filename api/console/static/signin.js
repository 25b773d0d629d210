import { signIn } from "./api.js";
import { h, update } from "./dom.js";
import { sentence } from "./format.js";

/**
 * The page that asks for a key.
 * @param {Error | undefined} reason why the last key stopped working
 * @param {() => void} done
 * @returns {HTMLElement}
 */
export function signInPage(reason, done) {
  const input = h("input", { id: "key", type: "password", required: true, autocomplete: "off" });
  const error = h("p.bad", { role: "alert" }, reason && sentence(reason.message));
  /** @type {(event: Event) => void} */
  const submit = (event) => {
    event.preventDefault();
    signIn(input.value.trim()).then(done, (problem) => {
      update(error, sentence(problem.message));
      input.select();
    });
  };
  return h("main.sign-in", {}, h("form.panel", { onsubmit: submit },
    h("img", { src: "logo.svg", alt: "", width: 40, height: 40 }),
    h("h1", {}, "Sign in to keyload"),
    h("p", {}, "The console shows what your key may see. The key stays in this tab."),
    h("label", { for: "key" }, "Key"), input, error,
    h("button.primary", {}, "Sign in"),
    h("p.hint", {}, "The admin key is the file ", h("code", {}, "admin.key"), " in the cluster’s secrets folder, by default ", h("code", {}, "keyload-data/secrets"), ".")));
}
