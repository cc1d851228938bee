// @ts-check

import { asFailure, get, request } from './api.js';
import { h, update } from './dom.js';
import { count, plural, time } from './format.js';
import { age, badge, card, chosen, confirmed, empty, filterBox, groupLink, heading, href, notice, pager, table } from './parts.js';
import { messageColumns, olderPager } from './search.js';

/** @import { Route, Page, View } from './parts.js' */
/** @import { TopicRow } from './topics.js' */
/** @import { Found } from './search.js' */

const deadPrefix = '%DLQ%';

/**
 * Asks first, then resends until one fails, and says in outcome how it went.
 * @param {string} group
 * @param {string[]} ids
 * @param {HTMLElement} outcome
 * @returns {Promise<string[]>} those that were resent
 */
export async function resend(group, ids, outcome) {
  const what = plural(ids.length, 'message');
  if (!await confirmed(`Resend ${what}?`, `Only the group ${group} gets ${ids.length > 1 ? 'them' : 'it'} again. The dead letter stays until it expires.`, 'Resend')) return [];
  update(outcome, notice('info', `Resending ${what}…`));
  for (const [done, id] of ids.entries()) {
    try {
      await request('resend', { group, id });
    } catch (error) {
      const { status, message } = asFailure(error);
      update(outcome, notice('bad', `Resent ${done} of ${what}. `, chosen(message),
        (status === 0 || status === 504) && ' One more may have been resent: see whether it is marked so before you try again.'));
      return ids.slice(0, done);
    }
  }
  update(outcome, notice('good', `Resent ${what} to `, chosen(group), '.'));
  return ids;
}

/** @type {Route} */
export function deadLetters(query) {
  const group = query.get('group');
  return group ? ofGroup(group, query) : {
    title: 'Dead letters',
    frame: [heading('Dead letters', 'Messages that a group has given up on, after its last retry.', filterBox('Filter groups', query))],
    everyMs: 3000,
    async load() {
      /** @type {Page<TopicRow>} */
      const page = await get('topics', { ...Object.fromEntries(query), kind: 'dead' });
      if (!page.total) return [card('', null, empty('No dead letters to show', query.get('q') ? 'Try a shorter filter.' : 'A group appears here once it has given up on a message.'))];
      return [card('', null, table(page.rows, [
        ['Group', 'name', t => h('a', { href: href('/dead-letters', { group: t.name.slice(deadPrefix.length) }) }, chosen(t.name.slice(deadPrefix.length)))],
        ['Dead letters', 'number', t => count(t.messages)],
        ['Newest', 'number', t => age(t.lastTime)],
      ]), pager(page))];
    },
  };
}

/** @type {(group: string, query: URLSearchParams) => View} */
function ofGroup(group, query) {
  const outcome = h('div', { class: 'stack', role: 'status' });
  const button = h('button', { class: 'primary', type: 'button', disabled: true }, 'Resend selected');
  const boxes = () => [.../** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll('tbody input'))];
  // The selection is kept by id, since rows move down as new ones arrive.
  /** @type {Set<string>} */
  const selected = new Set();
  let sending = false;

  function showSelection() {
    for (const box of boxes()) box.checked = selected.has(box.value);
    const all = document.querySelector('thead input');
    if (all instanceof HTMLInputElement) all.checked = boxes().every(box => box.checked);
    button.disabled = sending || !selected.size;
    button.textContent = selected.size ? `Resend ${count(selected.size)} selected` : 'Resend selected';
  }
  button.addEventListener('click', async () => {
    sending = true;
    showSelection();
    const oldestFirst = [...selected].sort((a, b) => a.slice(-16) < b.slice(-16) ? -1 : 1);
    for (const id of await resend(group, oldestFirst, outcome)) selected.delete(id);
    sending = false;
    showSelection();
    dispatchEvent(new Event('reload'));
  });
  return {
    title: `Dead letters of ${group}`,
    frame: [heading('Dead letters', h('span', {}, 'Of the group ', groupLink(group)), button), outcome],
    everyMs: 3000,
    onShown: showSelection,
    onClick({ target }) {
      if (!(target instanceof HTMLInputElement)) return;
      for (const { value } of target.closest('thead') ? boxes() : [target]) selected[target.checked ? 'add' : 'delete'](value);
      showSelection();
    },
    async load() {
      /** @type {Found} */
      const found = await get('dead-letters', { group, before: query.get('before') });
      const notes = found.notes.map(note => h('p', { class: 'note' }, chosen(note)));
      if (!found.rows.length && notes.length) return [card('', null, olderPager(found, query), ...notes)];
      if (!found.rows.length) return [card('', null, empty('No dead letters', 'This group has given up on no message, or they have expired.'))];
      return [card('', null, table(found.rows, [
        [h('input', { type: 'checkbox', 'aria-label': 'Select all on this page' }), 'tick',
          m => h('input', { type: 'checkbox', value: m.id, 'aria-label': `Select the message of ${time(m.storeTime)}` })],
        ...messageColumns,
        ['State', '', m => m.resentTime ? h('span', { title: time(m.resentTime) }, badge('good', 'resent')) : badge('bad', 'dead')],
      ]), olderPager(found, query), ...notes)];
    },
  };
}
