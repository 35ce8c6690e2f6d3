// The fields for a note and for free text.
const PAUSE_MS = 300;

class TextField {
  constructor(input, field, editor) {
    Object.assign(this, { input, field, editor });
    input.maxLength = data.longestText;
    input.onfocus = () => {
      this.targets = field === NOTE ? editor.selected : [editor.patch];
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

  save() {
    if (!this.isChanged) return;
    // A workbook cannot hold control characters, nor UTF-8 half of a pair.
    const text = this.input.value.replace(/[\p{Cc}\p{Cs}]/gu, " ").trim();
    this.isChanged = false;
    this.editor.commit(title(data.fields[this.field]), this.targets.map((patch) => [patch, this.field, text]));
  }

  fill() {
    this.input.value = this.editor.patch.label[this.field].replaceAll("\n", " ");
  }

  draw() {
    if (this.input !== document.activeElement) this.fill();
  }
}
