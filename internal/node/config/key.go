package config

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"dlnode/internal/base/record"
	"dlnode/store"
)

// A key is one setting. Its name is RocketMQ's wherever RocketMQ has one.
type key struct {
	name      string
	byDefault string
	help      string
	value
	needs  []*condition   // it is ignored unless all hold
	sameAs string         // the key that this is another spelling of
	family *regexp.Regexp // set if name has wildcards
}

// A value is the syntax of a key, and where it goes.
type value struct {
	accepts string
	// apply returns nil, errUnacceptable, a *ruling, or what is wrong with text.
	apply    func(c *Config, text string) error
	optional bool // an empty text means not set, as in the settings that Java prints
	isPath   bool
	inert    bool // no text changes anything, or is refused
}

// errUnacceptable is apply's error when accepts says all there is to say.
var errUnacceptable = errors.New("unacceptable")

// A ruling is apply's verdict on a valid value, when there is something to say.
type ruling struct {
	verdict Verdict
	why     string
}

func (r *ruling) Error() string { return r.why }

// A condition is a mode outside of which a key would do nothing.
type condition struct {
	text  string // completes "it acts only ..."
	holds func(*Config) bool
}

func only(conditions ...*condition) []*condition { return conditions }

var (
	inRaftMode    = &condition{"in Raft mode", func(c *Config) bool { return c.raft }}
	inClassicMode = &condition{"in classic mode", func(c *Config) bool { return !c.raft }}
	underAsync    = &condition{"under ASYNC_FLUSH", func(c *Config) bool { return c.Store.Flush == store.AsyncFlush }}
)

// A section is a group of keys in the manual.
type section struct {
	title string
	keys  []key
}

var (
	honouredSections = []section{
		{"Addresses and names", nodeKeys},
		{"Topics, groups and clients", slices.Concat(brokerKeys, topicKeys, consumeKeys)},
		{"Beside Java brokers", javaKeys},
		{"Name servers", nameServerKeys},
		{"Transactions and timed messages", deferredKeys},
		{"Security", slices.Concat(securityKeys, limitKeys)},
		{"Raft", slices.Concat(raftKeys, balancerKeys, membershipKeys)},
		{"Classic master and slave", classicKeys},
		{"Files", fileKeys},
		{"Flushing", flushKeys},
		{"Queues, index and reads", queueKeys},
		{"Retention", retentionKeys},
		{"Scrub", scrubKeys},
		{"Monitoring", monitorKeys},
	}
	sections = slices.Concat(honouredSections, []section{{keys: fixedKeys}, {keys: []key{homeKey}}, {keys: ignoredKeys()}})
)

func allKeys(yield func(*key) bool) {
	for _, s := range sections {
		for i := range s.keys {
			if !yield(&s.keys[i]) {
				return
			}
		}
	}
}

func findKey(name string) *key {
	for k := range allKeys {
		if k.name == name || k.family != nil && k.family.MatchString(name) {
			return k
		}
	}
	return nil
}

func (v value) orEmpty() value {
	v.optional = true
	return v
}

func text(accepts string, valid func(string) bool, set func(*Config, string)) value {
	return value{accepts: accepts, apply: func(c *Config, s string) error {
		if !valid(s) {
			return errUnacceptable
		}
		set(c, s)
		return nil
	}}
}

// Names and hosts go into routes, which some clients parse by splitting on
// punctuation.
func isName(s string) bool { return isHostName(s) && len(s) <= 127 }

func isHostName(s string) bool {
	return record.SpelledWith(s, "_.-", 254) && s[0] != '.' && s[0] != '-'
}

func isHost(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil || isHostName(s) && strings.Trim(s, "0123456789.") != ""
}

func name(set func(*Config, string)) value {
	return text("up to 127 letters, digits, '_', '.' or '-'", isName, set)
}

func host(set func(*Config, string)) value {
	return text("an IP address or a host name, without a port", isHost, set)
}

// misreadPath matches what its writer hardly meant as a directory's name: shell
// syntax, quotes, and the traces of a Windows path or of another encoding.
var misreadPath = regexp.MustCompile(`^$|^[~"']|\$\{|^\$|^[A-Za-z]:|[\p{Cc}\x{FFFD}]`).MatchString

const pathRule = ", in UTF-8, without quotes, drive letter, ~ or $VARIABLE"

func path(set func(*Config, string)) value {
	v := text("a path"+pathRule, func(s string) bool { return !misreadPath(s) }, set)
	v.isPath = true
	return v
}

func splitPaths(list string) (paths []string) {
	for p := range strings.SplitSeq(list, ",") {
		if p = strings.TrimSpace(p); p != "" {
			paths = append(paths, p)
		}
	}
	return paths
}

func paths(set func(*Config, []string)) value {
	valid := func(s string) bool { return len(splitPaths(s)) > 0 && !slices.ContainsFunc(splitPaths(s), misreadPath) }
	v := text("paths joined by ','"+pathRule, valid, func(c *Config, s string) { set(c, splitPaths(s)) })
	v.isPath = true
	return v.orEmpty()
}

func number(lowest, highest int, set func(*Config, int)) value {
	return value{accepts: fmt.Sprintf("%d to %d", lowest, highest), apply: func(c *Config, s string) error {
		n, err := strconv.Atoi(s)
		if err != nil || n < lowest || n > highest {
			return errUnacceptable
		}
		set(c, n)
		return nil
	}}
}

func (v value) in(unit string) value {
	v.accepts += " " + unit
	return v
}

func milliseconds(lowest, highest int, set func(*Config, time.Duration)) value {
	return number(lowest, highest, func(c *Config, n int) { set(c, time.Duration(n)*time.Millisecond) }).in("milliseconds")
}

// In milliseconds.
const (
	anHour = 3_600_000
	aDay   = 24 * anHour
)

// exactly gives n as the options take it, in which zero means the default.
func exactly[N ~int | ~int64](n N) N {
	if n == 0 {
		return -1
	}
	return n
}

// oneOf passes set the place of the word, in any letter case.
func oneOf(words []string, set func(*Config, int)) value {
	last := len(words) - 1
	return value{accepts: strings.Join(words[:last], ", ") + " or " + words[last], apply: func(c *Config, s string) error {
		i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, s) })
		if i < 0 {
			return errUnacceptable
		}
		set(c, i)
		return nil
	}}
}

func boolean(set func(*Config, bool)) value {
	return oneOf([]string{"true", "false"}, func(c *Config, i int) { set(c, i == 0) })
}

// remarking adds a remark to the valid texts for which say has one.
func (v value) remarking(say func(text string) string) value {
	apply := v.apply
	v.apply = func(c *Config, s string) error {
		if err := apply(c, s); err != nil || say(s) == "" {
			return err
		}
		return &ruling{Honoured, say(s)}
	}
	return v
}
