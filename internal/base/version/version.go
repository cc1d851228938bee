// Package version says which build of dlnode this is.
package version

import (
	"cmp"
	"runtime/debug"
	"strings"
)

// version is set by the release build, with the linker's -X.
var version string

// Version is the release's name, such as "1.2.0". Any other build has the one that the go command gave it, or "devel".
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return cmp.Or(version, "devel")
}

// Commit is the Git commit that was built, or "unknown".
func Commit() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return s.Value
			}
		}
	}
	return "unknown"
}
