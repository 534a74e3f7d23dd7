// Keeps a click from reaching a button that the operator did not aim at. A button of the class `guarded` changes
// something. It is disabled for a moment when a redraw puts it under the pointer or changes its label.

const HOLD_MS = 1000;

/** @type {{x: number, y: number} | undefined} */
let pointer;

export function guardButtons() {
    const follow = (/** @type {PointerEvent} */ event) => {
        pointer = { x: event.clientX, y: event.clientY };
    };
    addEventListener("pointermove", follow, true);
    addEventListener("pointerdown", follow, true);
    addEventListener(
        "click",
        (event) => {
            if (event.detail < 2 || !guarded(event.target)) return;
            event.preventDefault();
            event.stopPropagation();
        },
        true,
    );
}

/** @param {() => void} draw */
export function drawGuarded(draw) {
    const before = new Map(inReach().map((button) => [button, button.textContent]));
    draw();
    for (const button of inReach()) {
        if (before.get(button) === button.textContent) continue;
        button.disabled = true;
        setTimeout(() => {
            button.disabled = false;
        }, HOLD_MS);
    }
}

/** The guarded buttons that one more click or key would press. */
function inReach() {
    const targets = [pointer && document.elementFromPoint(pointer.x, pointer.y), document.activeElement];
    return targets.flatMap((target) => guarded(target) ?? []);
}

/** @param {EventTarget | null | undefined} target */
function guarded(target) {
    const button = target instanceof Element ? target.closest("button.guarded") : null;
    return button instanceof HTMLButtonElement ? button : null;
}
