// Package fault lets a test move the clock of a dlnode process, break its disk
// calls and kill it at a chosen step. All of that needs the build tag "faults".
// Without it, as in a release, the package is Now alone.
//
// Every reading of the wall clock that ends up in the log, or decides when
// something is due, goes through Now.
package fault
