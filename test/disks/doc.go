// Package disks tests real dlnode processes on small real file systems, which
// fill up, fail and lose power. The tests mount those in a mount namespace of
// their own, and are skipped where they lack the right to.
package disks
