package config

import (
	"slices"
	"strings"
)

// EnvPrefix begins the variables that set keys. Not all of DLNODE_ can be taken,
// since Kubernetes makes such variables for a service of that name.
const EnvPrefix = "DLNODE_SET_"

// addEnvironment adds the keys that variables set. A name's case and punctuation
// do not count, so DLNODE_SET_TLS_SERVER_MODE is tls.server.mode. An empty variable is not set.
func (l *loader) addEnvironment(environment []string) {
	for _, entry := range slices.Sorted(slices.Values(environment)) {
		variable, value, _ := strings.Cut(entry, "=")
		name, ok := strings.CutPrefix(variable, EnvPrefix)
		if !ok || value == "" {
			continue
		}
		if findKey(name) == nil {
			for k := range allKeys {
				if fold(k.name) == fold(name) {
					name = k.name
					break
				}
			}
		}
		l.add(variable, name, value)
	}
}

var punctuation = strings.NewReplacer("_", "", "-", "", ".", "")

// fold drops a name's case and punctuation.
func fold(name string) string { return punctuation.Replace(strings.ToLower(name)) }
