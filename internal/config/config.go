// Package config turns a node's flags and settings into the options of its
// store and broker.
//
// Every key is one row of Keys, and every key acts: one that would do nothing
// in the chosen mode is refused. Load opens no file or socket and resolves no
// name.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"dlnode/internal/broker"
	"dlnode/store"
)

// Flags is a node's command line. An empty field was not given.
type Flags struct {
	Peers, ID, Store, Listen, Advertise string
	Set                                 []string // key=value; the last of a key wins
}

// A Config is a checked set of options. Whoever starts the node adds the parts
// that exist only then: loggers, the listener and the addresses it implies.
type Config struct {
	Store  store.Options
	Broker broker.Options

	raft          bool
	bindAddress   string
	listenPort    int
	advertiseHost string
	advertisePort int // 0: the port that is listened on
}

// Listen returns the address of the client port.
func (c *Config) Listen() string {
	return net.JoinHostPort(c.bindAddress, strconv.Itoa(c.listenPort))
}

// Advertise returns the address that clients are told to dial, once the client
// port is known to be bound.
func (c *Config) Advertise(bound int) (host string, port int) {
	return c.advertiseHost, cmp.Or(c.advertisePort, bound)
}

// Load checks f. Its errors name the flag or key, and what that accepts.
func Load(f Flags) (*Config, error) {
	l := loader{Config: &Config{listenPort: 10911}, given: map[string]string{}}
	for _, setting := range f.Set {
		key, text, ok := strings.Cut(setting, "=")
		if !ok {
			return nil, fmt.Errorf("--set: %q: want key=value", setting)
		}
		if err := l.set(key, text); err != nil {
			return nil, err
		}
	}
	// brokerIP1 moves the listener too. --advertise does not, so this comes first.
	l.bindAddress = cmp.Or(l.bindAddress, l.advertiseHost)
	if err := l.setFlags(f); err != nil {
		return nil, err
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	return l.Config, nil
}

type loader struct {
	*Config
	given map[string]string // the text of each key so far
}

func (l *loader) set(name, text string) error {
	i := slices.IndexFunc(Keys, func(k Key) bool { return k.Name == name })
	if i < 0 {
		var names []string
		for _, k := range Keys {
			names = append(names, k.Name)
		}
		return fmt.Errorf("unknown key %q: want one of %s", name, strings.Join(names, ", "))
	}
	if err := Keys[i].apply(l.Config, text); errors.Is(err, errUnacceptable) {
		return fmt.Errorf("%s: %q: want %s", name, text, Keys[i].Accepts)
	} else if err != nil {
		return fmt.Errorf("%s: %q: want %s (%w)", name, text, Keys[i].Accepts, err)
	}
	l.given[name] = text
	return nil
}

// setFlags applies the keys that flags stand for. A flag and a --set are of
// equal rank, so they must not contradict each other.
func (l *loader) setFlags(f Flags) error {
	var raft, listenHost, listenPort, advertiseHost string
	if f.Peers != "" {
		raft = "true"
	}
	if f.Listen != "" {
		host, port, err := splitAddr(f.Listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		listenHost, listenPort = cmp.Or(host, "0.0.0.0"), strconv.Itoa(port)
	}
	if f.Advertise != "" {
		host, port, err := splitAddr(f.Advertise)
		if err != nil || host == "" || port == 0 {
			return fmt.Errorf("--advertise: %q: want a host:port that clients can dial", f.Advertise)
		}
		advertiseHost, l.advertisePort = host, port
	}
	for _, s := range []struct{ flag, key, text string }{
		{"--store", "storePathRootDir", f.Store},
		{"--peers", "dLegerPeers", f.Peers},
		{"--peers", "enableDLegerCommitLog", raft},
		{"--id", "dLegerSelfId", f.ID},
		{"--listen", "bindAddress", listenHost},
		{"--listen", "listenPort", listenPort},
		{"--advertise", "brokerIP1", advertiseHost},
	} {
		if s.text == "" {
			continue
		}
		if other, ok := l.given[s.key]; ok && other != s.text {
			return fmt.Errorf("%s makes %s %q, but --set makes it %q", s.flag, s.key, s.text, other)
		}
		if err := l.set(s.key, s.text); err != nil {
			return fmt.Errorf("%s: %w", s.flag, err)
		}
	}
	return nil
}

func splitAddr(addr string) (host string, port int, err error) {
	host, digits, splitErr := net.SplitHostPort(addr)
	n, portErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || portErr != nil {
		return "", 0, fmt.Errorf("%q: want host:port, with a port up to 65535", addr)
	}
	return host, int(n), nil
}

// finish fills in the defaults that depend on other keys, and checks the keys
// against each other.
func (l *loader) finish() error {
	l.bindAddress = cmp.Or(l.bindAddress, "127.0.0.1")
	l.advertiseHost = cmp.Or(l.advertiseHost, l.bindAddress)
	if ip, err := netip.ParseAddr(l.advertiseHost); err == nil && ip.IsUnspecified() {
		return fmt.Errorf("clients cannot dial %s: give this node's address with --advertise or brokerIP1", ip)
	}
	for _, k := range Keys {
		if _, ok := l.given[k.Name]; ok && k.needs != nil && !k.needs.holds(l.Config) {
			return fmt.Errorf("%s would do nothing: it needs %s", k.Name, k.needs.text)
		}
	}
	switch {
	case l.Store.Dir == "":
		return errors.New("no store: give a directory with --store or storePathRootDir")
	case l.raft && len(l.Store.Peers) == 0:
		return errors.New("enableDLegerCommitLog needs the group's members: give --peers or dLegerPeers")
	case l.raft && l.Store.ID == "":
		return errors.New("a member of a group needs its id: give --id or dLegerSelfId")
	}
	return l.Store.Validate()
}
