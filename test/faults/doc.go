// Package faults breaks what lies around the processes of package cluster: the
// links between them, the volumes under them and the files that they keep.
//
// Volumes and packet filters need root, and exist only in the namespaces that
// Isolate makes. Nothing here touches a mount or a device that it did not make.
package faults
