// Package fault lets a test move the clock of a dlnode process, break its disk
// calls and kill it at a chosen step. All of that needs the build tag "faults".
// Without it, as in a release, it changes nothing.
//
// A node passes Now and FS to its store, and Now to its broker too.
package fault
