// Live updates and keys. Every page works without this file.
"use strict";

const REFRESH_MS = 2000, HIDDEN_REFRESH_MS = 15000, PATIENCE_MS = 30000, DOUBLE_CLICK_MS = 600;
const all = (selector) => [...document.querySelectorAll(selector)];
const confirmation = document.getElementById("confirm");

// Only parts marked data-live are replaced, and no field is inside one.
// It says whether the part is now up to date. What the reader has opened or closed stays so.
function replace(part, fresh) {
  const selection = getSelection();
  if (!fresh) return true;
  for (const fold of fresh.querySelectorAll("details[id]")) fold.open = document.getElementById(fold.id)?.open ?? fold.open;
  if (fresh.isEqualNode(part)) return true;
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return false;
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const fresher = (old) => (old.id && old.isEqualNode(fresh.ownerDocument.getElementById(old.id)) ? [old.id, old] : []);
  const same = new Map([...part.children].map(fresher));
  const scrolled = [...part.querySelectorAll("pre")].map((box) => [box, box.scrollTop]);
  part.replaceChildren(...[...fresh.childNodes].map((node) => (node.id && same.get(node.id)) || node));
  for (const [box, top] of scrolled) if (top) box.scrollTop = top;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  return true;
}

let version;
async function update() {
  const headers = version ? { "If-None-Match": version } : {};
  const response = await fetch(location.pathname + location.search, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 304) return "";
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return `${fresh.querySelector("h1").textContent}.`;
  document.title = fresh.title;
  const replaced = all("[data-live]").map((part) => replace(part, fresh.getElementById(part.id)));
  version = replaced.every(Boolean) && response.headers.get("ETag");
  closeForm(document.querySelector("[data-settled]")?.dataset.settled);
  if (document.querySelector("[data-ended]")) document.getElementById("cancel")?.remove();
  return "";
}

// The reason goes beside the buttons, since on a phone the top of the page is far away.
function closeForm(reason) {
  const notice = document.getElementById("late");
  if (!reason || !notice?.hidden) return;
  for (const button of all("#answer button")) button.disabled = true;
  notice.hidden = false;
  notice.textContent = reason;
  confirmation.close("");
}

let timer, busy;
async function refresh() {
  if (busy) return;
  busy = true;
  clearTimeout(timer);
  const trouble = await update().catch(() => "The server does not answer.");
  const notice = document.getElementById("stale"), text = trouble && `This page is not updating. ${trouble}`;
  notice.hidden = !trouble;
  if (notice.textContent !== text) notice.textContent = text;
  busy = false;
  timer = setTimeout(refresh, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
}

if (document.querySelector("[data-live]")) {
  timer = setTimeout(refresh, REFRESH_MS / 4);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}

// A double click must not capture a correction twice.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method === "dialog" || event.submitter?.value === "show") return;
  if (event.timeStamp - sentAt < DOUBLE_CLICK_MS) event.preventDefault();
  sentAt = event.timeStamp;
});

// A correction that is being typed outlasts a reload, and the page's other forms, until it has been saved.
for (const box of all("textarea[form=desk], textarea[form=reword]")) {
  const name = `draft ${box.form.querySelector("[name=id]")?.value ?? ""}`;
  for (const saved of all("[data-saved]")) sessionStorage.removeItem(`draft ${saved.dataset.saved}`);
  const fields = [box, ...all(`[form=${box.getAttribute("form")}]:is([name=enforce], [name=agent])`)];
  const part = (field) => (field.type === "checkbox" ? "checked" : "value");
  JSON.parse(sessionStorage.getItem(name) ?? "[]").forEach((kept, at) => (fields[at][part(fields[at])] = kept));
  const keep = () => sessionStorage.setItem(name, JSON.stringify(fields.map((field) => field[part(field)])));
  for (const field of fields) field.addEventListener("input", keep);
}

// That one form has several buttons, and Enter in a box means the one beside it.
for (const box of all("input[type=text][form=desk]")) {
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    box.closest(".filters").querySelector("button").click();
  });
}

function move(step) {
  const rows = all("a.row, a.open"), at = rows.indexOf(document.activeElement);
  rows[Math.min(Math.max(at + step, 0), rows.length - 1)]?.focus();
}

// A letter may have been meant for the message. If so, the next one goes there too, and nothing is answered.
function confirmFirst(button) {
  document.getElementById("confirm-what").textContent = ["b", "small"].map((part) => button.querySelector(part).textContent).join(": ");
  confirmation.returnValue = "";
  confirmation.onclose = () => confirmation.returnValue && button.click();
  confirmation.onkeydown = (event) => {
    if (!confirmation.open || event.key.length > 1 || event.ctrlKey || event.metaKey || event.repeat) return;
    if (event.key === " " && event.target.value === "") return;
    event.preventDefault();
    event.stopPropagation();
    confirmation.close("");
    const message = document.getElementById("message");
    message.value += button.dataset.key + event.key;
    message.focus();
  };
  confirmation.showModal();
}

function press(target, midWord) {
  if (target.matches("input, textarea")) return target.focus();
  if (target.matches(midWord ? ".choice:enabled" : "[data-final]:enabled")) return confirmFirst(target);
  target.click();
  if (target.matches("details[open] > summary")) target.parentElement.querySelector("textarea").focus();
}

const shortcuts = document.querySelector("#shortcuts input");
if (shortcuts) {
  const show = () => document.body.classList.toggle("keyed", shortcuts.checked);
  shortcuts.parentElement.hidden = false;
  shortcuts.checked = localStorage.getItem("shortcuts") !== "off";
  shortcuts.addEventListener("change", () => localStorage.setItem("shortcuts", show() ? "on" : "off"));
  show();

  let typing = false;
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || confirmation?.open) return;
    const midWord = typing;
    typing = false;
    if (event.target.matches("input, textarea, select")) return void (event.key === "Escape" && event.target.blur());
    if (!shortcuts.checked) return;
    const key = event.shiftKey ? "" : event.key, target = all("[data-key]").find((element) => element.dataset.key === key);
    typing = !target && event.key.length === 1;
    if (key === "j" || key === "k") return move(key === "j" ? 1 : -1);
    if (!target || event.repeat) return;
    event.preventDefault();
    press(target, midWord);
  });
}
