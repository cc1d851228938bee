package config

import (
	"maps"
	"regexp"
	"slices"
)

var isSecret = regexp.MustCompile(`(?i)secret|password|credentials|initAuthenticationUser`).MatchString

// Effective returns the settings that act, with the defaults that are plain
// values, and without secrets. It is what mqadmin's getBrokerConfig shows.
func (c *Config) Effective() map[string]string {
	all := map[string]string{}
	for _, s := range honouredSections {
		for _, k := range s.keys {
			acts := !slices.ContainsFunc(k.needs, func(n *condition) bool { return !n.holds(c) })
			if acts && k.sameAs == "" && k.byDefault != "" && !k.isPath && k.apply(new(Config), k.byDefault) == nil {
				all[k.name] = k.byDefault
			}
		}
	}
	all["bindAddress"], all["brokerIP1"], all["storePathRootDir"] = c.bindAddress, c.advertiseHost, c.Store.Dir
	all["enableDLegerCommitLog"] = "false"
	if c.raft {
		all["enableDLegerCommitLog"] = "true"
	}
	for _, f := range c.given {
		if k := findKey(f.Key); f.Verdict == Honoured && k.sameAs != "" {
			all[k.sameAs] = f.Value
		} else if f.Verdict == Honoured {
			all[f.Key] = f.Value
		}
	}
	maps.DeleteFunc(all, func(name, _ string) bool { return isSecret(name) })
	return all
}
