// The box that follows the mouse and says what is under it.
const tipBox = document.body.appendChild(html("div", { id: "tip", role: "tooltip", hidden: "" }));

function hideTip() {
  tipBox.hidden = true;
}

// `contentAt` takes a pointer event, and gives the box's children or nothing.
function addTip(element, contentAt) {
  element.addEventListener("pointermove", (event) => {
    const content = event.pointerType === "mouse" && !event.buttons && contentAt(event);
    tipBox.hidden = !content;
    if (!content) return;
    tipBox.replaceChildren(...content.filter(Boolean));
    tipBox.style.left = `${Math.min(event.clientX + 14, innerWidth - tipBox.offsetWidth - 8)}px`;
    tipBox.style.top = `${Math.min(event.clientY + 18, innerHeight - tipBox.offsetHeight - 8)}px`;
  });
  element.addEventListener("pointerleave", hideTip);
}
addEventListener("keydown", hideTip);
addEventListener("pointerdown", hideTip);
