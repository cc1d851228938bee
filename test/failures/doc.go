// Package failures replays, against real dlnode processes, the ways in which
// replicated brokers are known to have failed their users.
package failures
