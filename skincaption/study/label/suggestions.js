// What the model suggests. While suggestions are hidden, nothing of the model's reaches the page.
class Suggestions {
  constructor(onChange) {
    // Raters who all see one model's suggestions agree more than they would, so theirs start hidden.
    const isHidden = stored.get(`hidden ${data.id}`) ?? Boolean(data.rater);
    Object.assign(this, { onChange, isShown: !isHidden, latest: {}, visited: new Set() });
  }

  toggle() {
    this.isShown = !this.isShown;
    stored.set(`hidden ${data.id}`, !this.isShown);
    this.onChange();
  }

  get areThere() {
    return this.isShown && this.latest.layout === data.state.layout;
  }

  get concepts() {
    return (this.isShown && this.latest.concepts) || [];
  }

  findingFor(patch, layer) {
    return (this.areThere && layer.findings[this.latest.findings[layer.field][patch.number]]?.[0]) || "";
  }

  flagFor(patch) {
    return this.areThere ? this.latest.flags[patch.number] : "";
  }

  // Of all slides. A patch that was passed over is not offered again until all others have been.
  leastSure(present) {
    const margin = (patch) => Math.min(...data.layers
      .filter((layer) => !patch.label[layer.field] && this.findingFor(patch, layer))
      .map((layer) => this.latest.margins[layer.field][patch.number]));
    const open = patches.filter((patch) => patch !== present && !isDone(patch) && margin(patch) < Infinity);
    if (open.every((patch) => this.visited.has(patch))) this.visited.clear();
    const fresh = open.filter((patch) => !this.visited.has(patch));
    const least = fresh[indexOfLeast(fresh.map(margin))];
    this.visited.add(least);
    return least;
  }

  async keepUp(near) {
    for (;;) {
      if (this.isShown && !document.hidden) {
        const answer = await fetch(`suggestions?near=${near().number}&version=${this.latest.version}`)
          .then((response) => response.json()).catch(() => ({}));
        if ("version" in answer) {
          this.latest = answer;
          this.onChange();
        }
      }
      await new Promise((resolve) => setTimeout(resolve, 600));
    }
  }
}
