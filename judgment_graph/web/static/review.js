// Live updates and keys. Every page works without this file.
"use strict";

const REFRESH_MS = 2000, HIDDEN_REFRESH_MS = 15000, PATIENCE_MS = 30000, DOUBLE_CLICK_MS = 600;
const all = (selector) => [...document.querySelectorAll(selector)];

// Only parts marked data-live are replaced, and no field is inside one.
function replace(part, fresh) {
  const selection = getSelection();
  if (!fresh || fresh.innerHTML === part.innerHTML) return;
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return;
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  part.replaceChildren(...fresh.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function update() {
  const response = await fetch(location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return `${fresh.querySelector("h1").textContent}.`;
  document.title = fresh.title;
  for (const part of all("[data-live]")) replace(part, fresh.getElementById(part.id));
  if (document.querySelector("[data-settled]")) for (const button of all("#answer button")) button.disabled = true;
  return "";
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
  if (event.timeStamp - sentAt < DOUBLE_CLICK_MS) event.preventDefault();
  sentAt = event.timeStamp;
});

function move(step) {
  const rows = all("a.row"), at = rows.indexOf(document.activeElement);
  rows[Math.min(Math.max(at + step, 0), rows.length - 1)]?.focus();
}

function press(target) {
  if (target.matches("input, textarea")) return target.focus();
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

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.shiftKey || event.isComposing) return;
    if (event.target.matches("input, textarea, select")) return void (event.key === "Escape" && event.target.blur());
    if (!shortcuts.checked) return;
    if (event.key === "j" || event.key === "k") return move(event.key === "j" ? 1 : -1);
    const target = all("[data-key]").find((element) => element.dataset.key === event.key);
    if (!target || event.repeat) return;
    event.preventDefault();
    press(target);
  });
}
