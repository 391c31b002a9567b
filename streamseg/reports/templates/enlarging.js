// A click on a `.enlarge` button shows its image at the viewport's size, until a click or Escape.
document.addEventListener("click", (event) => {
  const image = event.target.closest(".enlarge")?.querySelector("img");
  if (!image) return;
  const dialog = Object.assign(document.createElement("dialog"), { id: "enlarged" });
  dialog.append(image.cloneNode());
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
});
