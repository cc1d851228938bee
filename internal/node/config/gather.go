package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
)

// A dump of all the settings of a 5.x broker has some 500 keys in 16 KiB.
const (
	maxFileSize = 1 << 20
	maxFileKeys = 5000
)

// A setting is the value of a key that won, on its way to a verdict.
type setting struct {
	Finding
	key      *key   // nil if there is none of that name
	shadowed string // the file's value, if the command line gives another
}

type loader struct {
	settings      []*setting
	byKey         map[string]*setting
	hasFile       bool
	brokerIP1     string // as it was before --advertise, which does not move the listener
	advertisePort int
}

// gather collects the settings, the weakest source first.
func (l *loader) gather(f Flags) error {
	if l.hasFile = f.File != ""; l.hasFile {
		file, err := readFile(f.File)
		if err != nil {
			return err
		}
		if file.Len() == 0 && f.Store == "" { // as a failed template leaves it
			return fmt.Errorf("%s has no settings: want at least one, or --store", f.File)
		}
		for _, key := range file.Keys() {
			value, _ := file.Get(key)
			l.add(fromFile, key, value)
		}
	}
	l.addEnvironment(f.Environment)
	for _, s := range f.Set {
		key, value, ok := strings.Cut(s, "=")
		if !ok {
			s, _ = hide(s, "")
			return fmt.Errorf("--set: %q: want key=value", s)
		}
		l.add(fromSet, key, value)
	}
	if s := l.byKey["brokerIP1"]; s != nil {
		l.brokerIP1, _ = cutComment(s.Value)
	}
	if err := l.addTLSFile(); err != nil {
		return fmt.Errorf("%s: %w", tlsConfigFile, err)
	}
	return l.addFlags(f)
}

func (l *loader) add(source, name, value string) {
	name, value = hide(strings.TrimSpace(name), strings.TrimSpace(value))
	s := l.byKey[name]
	if s == nil {
		s = &setting{key: findKey(name)}
		l.byKey[name], l.settings = s, append(l.settings, s)
	} else if s.Source == fromFile && source != fromFile {
		s.shadowed = s.Value
	}
	s.Finding = Finding{Key: name, Value: value, Source: source}
}

// addFlags adds the keys that flags stand for. A flag and a --set are of equal
// rank, so they must not contradict each other.
func (l *loader) addFlags(f Flags) error {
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
	for _, s := range []struct{ flag, key, value string }{
		{"--store", "storePathRootDir", f.Store},
		{"--peers", "dLegerPeers", f.Peers},
		{"--peers", "enableDLegerCommitLog", raft},
		{"--id", "dLegerSelfId", f.ID},
		{"--listen", "bindAddress", listenHost},
		{"--listen", "listenPort", listenPort},
		{"--advertise", "brokerIP1", advertiseHost},
		{"--http", "httpAddr", f.HTTP},
		{"--log-format", "logFormat", f.LogFormat},
	} {
		if s.value == "" {
			continue
		}
		if other := l.byKey[s.key]; other != nil && other.Source == fromSet && other.Value != s.value {
			if f.Variables[s.flag] != "" {
				continue
			}
			return fmt.Errorf("%s makes %s %q, but --set makes it %q", s.flag, s.key, s.value, other.Value)
		}
		l.add(cmp.Or(f.Variables[s.flag], s.flag), s.key, s.value)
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

// unseen matches what an editor does not show: byte-order marks, and the blanks
// and carriage return that end a line. Behind a backslash, the latter would cut
// a continued list short.
var unseen = regexp.MustCompile(`(?m)\x{FEFF}|[\t\r\p{Zs}]+$`)

func readFile(path string) (*properties.Properties, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is over %d bytes: want a broker.conf", path, maxFileSize)
	}
	if strings.ContainsRune(string(data), 0) {
		return nil, fmt.Errorf("%s holds NUL bytes: want a text file, saved as UTF-8", path)
	}
	reader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	p, err := reader.LoadBytes(append(unseen.ReplaceAll(data, nil), '\n'))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if p.Len() > maxFileKeys {
		return nil, fmt.Errorf("%s has over %d keys: want a broker.conf", path, maxFileKeys)
	}
	return p, nil
}

// cutComment takes a comment off the end of a value that cannot hold a '#'.
func cutComment(value string) (string, bool) {
	value, _, found := strings.Cut(value, "#")
	return strings.TrimSpace(value), found
}
