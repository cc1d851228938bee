package acl

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// addresses is a whitelist.
type addresses []pattern

// pattern has a range for each of an address's 4 bytes, or 8 groups. An empty one matches all.
type pattern []span

type span struct{ low, high uint16 }

func (list addresses) has(addr netip.Addr) bool {
	return addr.IsValid() && slices.ContainsFunc(list, func(p pattern) bool { return p.matches(addr) })
}

func parts(addr netip.Addr) (all [8]uint16, count int) {
	b := addr.As16()
	if addr.Unmap().Is4() {
		return [8]uint16{uint16(b[12]), uint16(b[13]), uint16(b[14]), uint16(b[15])}, 4
	}
	for i := range all {
		all[i] = uint16(b[2*i])<<8 | uint16(b[2*i+1])
	}
	return all, 8
}

func (p pattern) matches(addr netip.Addr) bool {
	all, count := parts(addr)
	for i, s := range p {
		if len(p) != count || all[i] < s.low || all[i] > s.high {
			return false
		}
	}
	return true
}

var (
	errAddress = errors.New("want an IP address, or a form such as 10.0.0.*, 10.0.1-20.*, 10.0.0.{1,2} or 10.0.0.1,10.0.0.2")
	braces     = regexp.MustCompile(`^([^{},]*[.:])\{([^{}]+)\}$`)
)

// parseAddresses reads one entry of a whitelist. A blank one matches nothing.
func parseAddresses(text string) (list addresses, err error) {
	var head string
	if m := braces.FindStringSubmatch(text); m != nil {
		head, text = m[1], m[2]
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		p, err := parsePattern(head + item)
		if err != nil {
			return nil, err
		}
		list = append(list, p)
	}
	return list, nil
}

func parsePattern(text string) (p pattern, err error) {
	if text == "*" || text == "*.*.*.*" || text == "*:*:*:*:*:*:*:*" { // each is every address of both families
		return pattern{}, nil
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		all, count := parts(addr)
		for _, n := range all[:count] {
			p = append(p, span{n, n})
		}
		return p, nil
	}
	words, count, base, bits := strings.Split(text, "."), 4, 10, 8
	if strings.Contains(text, ":") {
		words, count, base, bits = ipv6Groups(text), 8, 16, 16
	}
	if len(words) != count {
		return nil, errAddress
	}
	for _, word := range words {
		if word == "*" {
			p = append(p, span{0, 1<<bits - 1})
			continue
		}
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		low, lowErr := strconv.ParseUint(strings.TrimSpace(from), base, bits)
		high, highErr := strconv.ParseUint(strings.TrimSpace(to), base, bits)
		if lowErr != nil || highErr != nil || low > high {
			return nil, errAddress
		}
		p = append(p, span{uint16(low), uint16(high)})
	}
	return p, nil
}

// ipv6Groups fills a :: with zeros. Without one, a final * stands for all the rest.
func ipv6Groups(text string) []string {
	split := func(s string) []string { return strings.FieldsFunc(s, func(r rune) bool { return r == ':' }) }
	before, after, shortened := strings.Cut(text, "::")
	head, tail, filler := split(before), split(after), "0"
	if !shortened {
		if filler = "*"; !strings.HasSuffix(text, ":*") {
			return head
		}
	}
	return slices.Concat(head, slices.Repeat([]string{filler}, max(8-len(head)-len(tail), 0)), tail)
}
