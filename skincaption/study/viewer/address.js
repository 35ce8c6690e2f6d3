// The place is kept in the address, so that Back, a reload and a bookmark return to it.
const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// Another slide is a step for Back, and another patch is not.
function writeAddress(place) {
  const before = readAddress().slide;
  const step = before !== undefined && before !== place.slide ? "pushState" : "replaceState";
  try {
    history[step](null, "", `#${new URLSearchParams(place)}`);
  } catch {
    // Safari refuses when a held arrow key changes the address too often.
  }
}

// Calls `go` with the slide, the patch and all of the address: now, and after Back or Forward. What the address
// does not name is undefined. A slide that is not there is named in the element #missing.
function followAddress(slides, go) {
  const follow = () => {
    const place = readAddress();
    const slide = slides.find((one) => one.name === place.slide);
    go(slide, slide?.patches[Math.min(parseInt(place.patch), slide.patches.length) - 1], place);
    byId("missing").hidden = Boolean(slide) || place.slide === undefined;
    byId("missing").textContent = `There is no slide “${place.slide}” here, so another is shown.`;
  };
  addEventListener("hashchange", follow);
  follow();
}
