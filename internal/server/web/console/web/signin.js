// @ts-check

import { asFailure, forgetKeys, get, keepKeys } from './api.js';
import { h, update } from './dom.js';
import { field, notice } from './parts.js';

/**
 * Makes the form that asks for an account's keys.
 * @param {() => void} then is called once the node has taken them
 * @returns {HTMLElement}
 */
export function signIn(then) {
  const outcome = h('div', { class: 'stack', role: 'alert' });
  const form = h('form', { class: 'fields' },
    h('h1', {}, 'Sign in'),
    h('p', { class: 'dim' }, 'Use an account from the ACL file of this node. You will see and do what that account may.'),
    !isSecureContext && notice('warn', 'This page is not served over HTTPS, so the secret key can be overheard.'),
    field('Access key', { name: 'accessKey', autocomplete: 'username', required: true }),
    field('Secret key', { name: 'secretKey', type: 'password', autocomplete: 'current-password', required: true }),
    outcome,
    h('button', { class: 'primary' }, 'Sign in'));
  form.addEventListener('submit', async event => {
    event.preventDefault();
    const given = new FormData(form);
    keepKeys(String(given.get('accessKey')), String(given.get('secretKey')));
    try {
      await get('session');
      then();
    } catch (error) {
      forgetKeys();
      update(outcome, notice('bad', asFailure(error).message));
    }
  });
  return h('section', { class: 'card sign-in' }, form);
}
