package acl

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/xrash/smetrics"
	"go.yaml.in/yaml/v3"
)

// minSecret is RocketMQ's shortest secret key.
const minSecret = 7

// parser adds one file to the rules, and keeps the first error. It names lines
// and never quotes them: a slip of the hand can put a secret anywhere.
type parser struct {
	rules *Rules
	path  string
	err   error
}

func (p *parser) at(n *yaml.Node, format string, args ...any) string {
	return fmt.Sprintf("%s: line %d: %s", p.path, n.Line, fmt.Sprintf(format, args...))
}

func (p *parser) fail(n *yaml.Node, format string, args ...any) {
	if p.err == nil {
		p.err = errors.New(p.at(n, format, args...))
	}
}

func (p *parser) warn(n *yaml.Node, format string, args ...any) {
	p.rules.Warnings = append(p.rules.Warnings, p.at(n, format, args...))
}

// quoted matches where the YAML library repeats a file's text.
var quoted = regexp.MustCompile("(?s)(anchor|key|decode|unmarshal|key:) .*")

// bare matches a value that YAML cannot take without quotes, such as * or %DLQ%g=SUB. An alias, such as *name, it can.
var bare = regexp.MustCompile(`(?m)^[^#'"\n]*?(?:[-:] +|[\[,] *)(\*(?:\W|$)|[%@])`)

func (p *parser) failYAML(data []byte, err error) {
	if at := bare.FindSubmatchIndex(data); at != nil {
		sign := at[2]
		p.err = fmt.Errorf("%s: line %d: YAML takes a value that starts with %c only in quotes: put it between ' and '",
			p.path, 1+bytes.Count(data[:sign], []byte("\n")), data[sign])
		return
	}
	p.err = fmt.Errorf("%s: %s (look for a tab, a no-break space or a ``` line, and put in quotes any value that starts with a sign such as * or &)",
		p.path, quoted.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "$1"))
}

func (p *parser) file(data []byte) {
	for decoder, seen := yaml.NewDecoder(bytes.NewReader(data)), false; p.err == nil; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			p.failYAML(data, err)
		case isNull(doc.Content[0]):
		case seen:
			p.fail(&doc, "a second document begins: want one")
		default:
			seen = true
			p.document(doc.Content[0])
		}
	}
}

func (p *parser) document(n *yaml.Node) {
	m := p.mapping(n, "globalWhiteRemoteAddresses", "accounts", "dataVersion")
	for _, item := range p.list(m, "globalWhiteRemoteAddresses") {
		p.rules.white = append(p.rules.white, p.addresses(item)...)
	}
	for _, item := range p.list(m, "accounts") {
		p.account(item)
	}
	if m["accounts"] != nil || m["globalWhiteRemoteAddresses"] != nil {
		p.rules.filled[p.path] = true
	}
}

func (p *parser) account(n *yaml.Node) {
	m := p.mapping(n, "accessKey", "secretKey", "whiteRemoteAddress", "admin", "defaultTopicPerm", "defaultGroupPerm", "topicPerms", "groupPerms")
	a := &Account{
		key: p.text(m["accessKey"]), secret: p.text(m["secretKey"]), white: p.addresses(m["whiteRemoteAddress"]),
		topics: map[string]Perm{}, groups: map[string]Perm{},
	}
	if a.key == "" || utf8.RuneCountInString(a.secret) < minSecret {
		p.fail(n, "an account needs an accessKey, and a secretKey of %d characters or more", minSecret)
	}
	switch strings.ToLower(p.text(m["admin"])) {
	case "true", "yes", "on", "1":
		a.admin = true
	case "false", "no", "off", "0", "":
	default:
		p.fail(m["admin"], "admin: want true or false")
	}
	a.defaultTopic = p.perm(m["defaultTopicPerm"], p.text(m["defaultTopicPerm"]))
	a.defaultGroup = p.perm(m["defaultGroupPerm"], p.text(m["defaultGroupPerm"]))
	for _, item := range p.list(m, "groupPerms") {
		name, perm := p.resource(item)
		a.groups[name] = perm
	}
	for _, item := range p.list(m, "topicPerms") {
		if name, perm := p.resource(item); strings.HasPrefix(name, retryPrefix) {
			a.groups[name[len(retryPrefix):]] = perm
		} else {
			a.topics[name] = perm
		}
	}
	if p.rules.accounts[a.key] != nil {
		p.warn(n, "an earlier account has this accessKey, and is the one that counts")
		return
	}
	p.rules.accounts[a.key], p.rules.ordered = a, append(p.rules.ordered, a)
}

var isName = regexp.MustCompile(`^[%|a-zA-Z0-9_-]+$`).MatchString

func (p *parser) resource(n *yaml.Node) (string, Perm) {
	name, word, _ := strings.Cut(p.text(n), "=")
	if name, word = strings.TrimSpace(name), strings.TrimSpace(word); name == "" || word == "" || strings.Contains(word, "=") {
		p.fail(n, "want name=permission, such as orders=PUB|SUB")
	} else if !isName(name) {
		p.warn(n, "no topic or group can have this name, and there are no wildcards, so the line does nothing")
	}
	return name, p.perm(n, word)
}

func (p *parser) perm(n *yaml.Node, word string) Perm {
	perm, known := map[string]Perm{"": 0, "DENY": 0, "PUB": Pub, "SUB": Sub, "PUB|SUB": Pub | Sub, "SUB|PUB": Pub | Sub}[strings.TrimSpace(word)]
	if !known {
		p.warn(n, "the permission is not PUB, SUB, PUB|SUB or DENY, so it is DENY, as in RocketMQ")
	}
	return perm
}

func (p *parser) addresses(n *yaml.Node) addresses {
	list, err := parseAddresses(strings.TrimSpace(p.text(n)))
	if err != nil {
		p.fail(n, "%v", err)
	}
	return list
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n == nil || n.ShortTag() == "!!null" }

// text returns a scalar as it is written, so that a secret of digits stays as it is.
func (p *parser) text(n *yaml.Node) string {
	if isNull(n) {
		return ""
	}
	if n.Kind != yaml.ScalarNode {
		p.fail(n, "want one value, not a list or a mapping")
	}
	return n.Value
}

func (p *parser) list(m map[string]*yaml.Node, key string) (items []*yaml.Node) {
	n := m[key]
	if n == nil {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		p.fail(n, "%s: want a list, each item on a line that starts with '- '", key)
		return nil
	}
	for _, item := range n.Content {
		items = append(items, resolve(item))
	}
	return items
}

var plainKey = strings.NewReplacer("_", "", "-", "")

// mapping returns the values that are not null. Like Java it disregards a key's
// case, '_' and '-'. A misspelt key is an error, since it may hold a DENY.
func (p *parser) mapping(n *yaml.Node, keys ...string) map[string]*yaml.Node {
	var given map[string]yaml.Node
	if n.Kind != yaml.MappingNode {
		p.fail(n, "want lines of key: value, with keys such as %s", keys[1])
	} else if err := n.Decode(&given); err != nil {
		p.fail(n, "in the mapping that starts here, a key is repeated or is not text")
	}
	known := map[string]*yaml.Node{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value, plain := given[name], strings.ToLower(plainKey.Replace(name))
		distance := func(key string) int { return smetrics.WagnerFischer(plain, strings.ToLower(key), 1, 1, 1) }
		switch key := slices.MinFunc(keys, func(a, b string) int { return distance(a) - distance(b) }); {
		case distance(key) > 2:
			p.warn(&value, "the key of this value is not one of %s, and does nothing", strings.Join(keys, ", "))
		case distance(key) > 0 || known[key] != nil:
			p.fail(&value, "the key of this value is a misspelling or a repeat of %s", key)
		case !isNull(resolve(&value)):
			known[key] = resolve(&value)
		}
	}
	return known
}
