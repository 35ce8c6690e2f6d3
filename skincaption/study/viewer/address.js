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

// Calls `go` with the slide, the patch's index in it and all of the address: now, and after Back or Forward.
function followAddress(slides, go) {
  const follow = () => {
    const place = readAddress();
    const slide = slides.find((one) => one.name === place.slide) ?? slides[0];
    go(slide, clamp((parseInt(place.patch) || 1) - 1, 0, slide.patches.length - 1), place);
  };
  addEventListener("hashchange", follow);
  follow();
}
