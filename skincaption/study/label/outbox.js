// Changes that the server has not yet confirmed. They are also kept in the browser, so that they outlive the tab
// and the server, and the next page on this manifest sends them.
const stored = {
  names: () => attempt(() => Object.keys(localStorage)) ?? [],
  get: (name) => attempt(() => JSON.parse(localStorage.getItem(name))),
  set: (name, value) => attempt(() => localStorage.setItem(name, JSON.stringify(value))),
  remove: (name) => attempt(() => localStorage.removeItem(name)),
};

// Storage may be full or switched off.
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

class Outbox {
  constructor() {
    const prefix = `unsaved ${data.id}`;
    const earlier = stored.names().filter((name) => name.startsWith(prefix)).sort();
    this.name = `${prefix} ${Date.now()} ${Math.random()}`;
    this.changes = earlier.flatMap((name) => stored.get(name) ?? []);
    this.keep();
    earlier.forEach(stored.remove);
  }

  // Each tab's changes are sent apart, so that the server sees where two tabs disagree.
  get next() {
    return runsOf(this.changes, (change, before) => change.tab === before.tab)[0] ?? [];
  }

  add(changes) {
    this.changes = this.changes.concat(changes.map((change) => ({ ...change, tab: this.name })));
    this.keep();
  }

  drop(count) {
    this.changes = this.changes.slice(count);
    this.keep();
  }

  keep() {
    if (this.changes.length) stored.set(this.name, this.changes);
    else stored.remove(this.name);
  }
}
