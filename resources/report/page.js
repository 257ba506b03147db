"use strict";

// Adds panning, zooming and stepping to each figure. The page reads without it, and it reads no text of the run.

function addButton(tools, text, name, action) {
  const button = Object.assign(document.createElement("button"), { textContent: text, title: name, onclick: action });
  button.setAttribute("aria-label", name);
  return tools.appendChild(button);
}

class View {
  constructor(canvas) {
    this.canvas = canvas;
    this.sheet = canvas.querySelector(".sheet");
    this.x = this.y = 0;
    this.scale = 1;
    canvas.classList.add("live");
    canvas.onpointerdown = (down) => {
      const dx = this.x - down.clientX, dy = this.y - down.clientY;
      canvas.onpointermove = (move) => this.moveTo(move.clientX + dx, move.clientY + dy);
      canvas.setPointerCapture(down.pointerId);
    };
    canvas.onpointerup = canvas.onpointercancel = () => (canvas.onpointermove = null);
    canvas.addEventListener("wheel", (event) => {
      // Until the graph is clicked, the wheel scrolls the page.
      if (!event.ctrlKey && document.activeElement !== canvas) return;
      event.preventDefault();
      const frame = canvas.getBoundingClientRect();
      this.zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15, event.clientX - frame.left, event.clientY - frame.top);
    }, { passive: false });
  }

  moveTo(x, y) {
    Object.assign(this, { x, y });
    this.sheet.style.transform = `translate(${x}px, ${y}px) scale(${this.scale})`;
  }

  // The point (x, y) of the canvas stays where it is.
  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const change = Math.min(4, Math.max(0.05, this.scale * factor)) / this.scale;
    this.scale *= change;
    this.moveTo(x - (x - this.x) * change, y - (y - this.y) * change);
  }

  fit(leastScale = 0.05) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { offsetWidth, offsetHeight } = this.sheet;
    this.scale = Math.max(leastScale, Math.min(1, width / offsetWidth, height / offsetHeight));
    this.moveTo((width - offsetWidth * this.scale) / 2, (height - offsetHeight * this.scale) / 2);
  }

  // Centres a box along each axis on which it is out of sight, as far as the edges of the sheet allow.
  reveal(box) {
    const along = (at, room, length, start, size) => {
      [length, start, size] = [length, start, size].map((value) => value * this.scale);
      if (at + start >= 0 && at + start + size <= room) return at;
      return length <= room ? (room - length) / 2 : Math.min(0, Math.max(room - length, (room - size) / 2 - start));
    };
    this.moveTo(along(this.x, this.canvas.clientWidth, this.sheet.offsetWidth, box.offsetLeft, box.offsetWidth),
                along(this.y, this.canvas.clientHeight, this.sheet.offsetHeight, box.offsetTop, box.offsetHeight));
  }
}

function addStepping(figure, tools, view) {
  const rows = [...figure.querySelectorAll("[data-states]")];
  const boxes = [...figure.querySelectorAll(".box")];
  const list = figure.querySelector(".grid");
  let current = rows.length - 1;

  function show(index) {
    rows[current].classList.remove("current");
    current = Math.min(rows.length - 1, Math.max(0, index));
    const row = rows[current];
    row.classList.add("current");
    row.dataset.states.split(",").forEach((state, box) => (boxes[box].dataset.state = state));
    const active = figure.querySelector("[data-state=failed], [data-state=running]");
    if (active) view.reveal(active);
    const top = row.offsetTop - list.querySelector("thead").offsetHeight;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight));
    [first, back].forEach((button) => (button.disabled = current === 0));
    [next, last].forEach((button) => (button.disabled = current === rows.length - 1));
  }

  const first = addButton(tools, "First", "First step", () => show(0));
  const back = addButton(tools, "← Back", "Previous step", () => show(current - 1));
  const next = addButton(tools, "Next →", "Next step", () => show(current + 1));
  const last = addButton(tools, "Last", "Last step", () => show(rows.length));
  rows.forEach((row, index) => (row.onclick = () => show(index)));
  figure.tabIndex = -1;
  figure.onkeydown = (event) => {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: rows.length }[event.key];
    if (target === undefined || event.altKey) return;
    event.preventDefault();
    show(target);
    view.canvas.focus({ preventScroll: true });
  };
  show(current);
}

for (const figure of document.querySelectorAll("figure")) {
  const tools = Object.assign(document.createElement("div"), { className: "tools" });
  figure.prepend(tools);
  const view = new View(figure.querySelector(".canvas"));
  addButton(tools, "−", "Zoom out", () => view.zoom(0.8));
  addButton(tools, "+", "Zoom in", () => view.zoom(1.25));
  addButton(tools, "Fit", "Show the whole picture", () => view.fit());
  const hint = "Drag to pan. Click, then scroll to zoom and press ← → to step.";
  tools.append(Object.assign(document.createElement("span"), { className: "hint", textContent: hint }));
  const readable = 0.8;
  view.fit(readable);
  if (figure.querySelector("[data-states]")) addStepping(figure, tools, view);
  const focus = figure.querySelector(".focus");
  if (focus) view.reveal(focus);
}
