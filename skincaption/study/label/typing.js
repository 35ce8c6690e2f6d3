// The fields for a note and for free text.
const PAUSE_MS = 300;

class TextField {
  constructor(input, field, editor) {
    Object.assign(this, { input, field, editor });
    input.maxLength = data.longestText;
    input.onfocus = () => {
      // A patch's own text is edited. What is typed on a stretch is added to the text of each of its patches.
      this.typing = new Map(this.targets.map((patch) => [patch, this.isAdding ? patch.label[field] : ""]));
      this.fill();
    };
    input.oninput = () => {
      this.isChanged = true;
      clearTimeout(this.timer);
      // Free text waits for the end, since a sentence of it can turn into a finding.
      if (field === NOTE) this.timer = setTimeout(() => this.save(), PAUSE_MS);
    };
    input.onblur = () => this.save();
    addEventListener("pagehide", () => this.save());
  }

  get targets() {
    return this.field === NOTE ? this.editor.selected : [this.editor.patch];
  }

  get isAdding() {
    return this.targets.length > 1;
  }

  save() {
    if (!this.isChanged) return;
    // A workbook cannot hold control characters, nor UTF-8 half of a pair.
    const text = this.input.value.replace(/[\p{Cc}\p{Cs}]/gu, " ").trim();
    this.isChanged = false;
    const edits = [...this.typing].map(([patch, before]) => [patch, this.field, [before, text].filter(Boolean).join("; ")]);
    this.editor.commit(title(data.fields[this.field]), edits, this.typing);
  }

  fill() {
    this.input.value = this.isAdding ? "" : this.editor.patch.label[this.field].replaceAll("\n", " ");
    this.input.placeholder = this.isAdding ? "Added to the note of each selected patch" : "";
  }

  draw() {
    if (this.input !== document.activeElement) this.fill();
  }
}
