// Package fault lets a test move the clock of a dlnode process, break its disk
// calls and kill it at a chosen step. All of that needs the build tag "faults".
// Without it, as in a release, the package is Now alone.
//
// A node passes Now to its store and its broker as their clock.
package fault
