// Package jepsenlike tests real dlnode processes under faults. Clients write and
// read throughout, and record what they are told. When the group has healed,
// package history checks that record against every replica, and the stopped
// stores are compared byte for byte. test/README.md says how to run it.
//
// A run is a series of rounds, each of which follows a plan. The files kinds_*
// hold the faults, load_* the clients, and member_test.go a consumer.
package jepsenlike
