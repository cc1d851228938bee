package config

import (
	"cmp"
	"slices"
	"strings"
)

// HTTP is the settings of the port for monitoring and the console.
type HTTP struct {
	Addr     string // or empty for no port
	Pprof    bool
	MaxNames int // in each metric; zero means the default
	hosts    []string
}

// HTTPHosts are the names by which the settings say that the HTTP port is reached.
func (c *Config) HTTPHosts() []string {
	listen, _, _ := splitAddr(c.HTTP.Addr)
	return append([]string{listen, c.advertiseHost}, c.HTTP.hosts...)
}

var withHTTP = only(&condition{"with httpAddr", func(c *Config) bool { return c.HTTP.Addr != "" }})

func isListenAddr(addr string) bool {
	host, _, err := splitAddr(addr)
	return err == nil && (host == "" || isHost(host))
}

var monitorKeys = []key{
	{
		name: "httpAddr", help: "where to serve metrics, health checks and the console; without it no such port opens",
		value: text("host:port, or :port for all interfaces", isListenAddr, func(c *Config, v string) { c.HTTP.Addr = v }).orEmpty(),
	},
	{
		name: "httpAllowedHosts", help: "more names by which browsers may reach the console of a node without ACL",
		value: text("host names joined by ',', without ports",
			func(v string) bool {
				return !slices.ContainsFunc(splitPaths(v), func(h string) bool { return !isHost(h) })
			},
			func(c *Config, v string) { c.HTTP.hosts = splitPaths(v) }).orEmpty(),
		needs: withHTTP,
	},
	{
		name: "httpPprofEnable", byDefault: "false", help: "serve Go's profiles there, under /debug/pprof/",
		value: boolean(func(c *Config, v bool) { c.HTTP.Pprof = v }), needs: withHTTP,
	},
	{
		name: "metricsMaxNames", byDefault: "500", help: "how many topics or groups one metric names",
		value: number(1, 10_000, func(c *Config, v int) { c.HTTP.MaxNames = v }), needs: withHTTP,
	},
	{
		name: "logFormat", byDefault: "text", help: "how the node writes its log",
		value: oneOf([]string{"text", "json"}, func(c *Config, i int) { c.LogJSON = i == 1 }),
	},
}

// LogsJSON reports whether settings ask for a log in JSON. It takes those that
// Load refuses, since the refusal belongs in that log.
func LogsJSON(f Flags) bool {
	l := &loader{byKey: map[string]*setting{}}
	_ = l.gather(Flags{File: f.File}) // one source at a time, as any may be the broken one
	l.addEnvironment(f.Environment)
	for _, s := range f.Set {
		_ = l.gather(Flags{Set: []string{s}})
	}
	var format string
	if s := l.byKey["logFormat"]; s != nil {
		format, _ = cutComment(s.Value)
	}
	return strings.EqualFold(cmp.Or(f.LogFormat, format), "json")
}
