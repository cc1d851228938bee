package faults

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"

	"dlnode/test/cluster"
)

// A Network puts a Proxy on the way from each node to each other's peer port or
// HA port. Clients, and requests that a follower forwards, do not pass through it.
type Network struct {
	nodes   []*cluster.Node
	proxies map[[2]*cluster.Node]*Proxy
	table   string // of nftables, while packets are dropped
}

// NewNetwork rewrites the nodes' peer lists, or points classic slaves at the
// first node. Call it before they start.
func NewNetwork(c *cluster.Cluster) (*Network, error) {
	w := &Network{proxies: map[[2]*cluster.Node]*Proxy{}}
	for _, n := range c.Nodes {
		if err := w.Add(n); err != nil {
			return nil, errors.Join(err, w.Close())
		}
	}
	for i, n := range c.Nodes {
		if n.Peers != "" {
			n.Peers = w.Peers(n, c.Nodes)
		} else if i > 0 {
			n.SetRole("SLAVE", w.Link(n, c.Nodes[0]).Addr())
		}
	}
	return w, nil
}

// Add makes the links to and from one more node.
func (w *Network) Add(n *cluster.Node) error {
	for _, other := range w.nodes {
		for _, pair := range [][2]*cluster.Node{{n, other}, {other, n}} {
			p, err := NewProxy(pair[1].HAAddr)
			if err != nil {
				return err
			}
			w.proxies[pair] = p
		}
	}
	w.nodes = append(w.nodes, n)
	return nil
}

// Peers is the --peers with which n reaches the members through its links.
func (w *Network) Peers(n *cluster.Node, members []*cluster.Node) string {
	var peers []string
	for _, member := range members {
		addr := n.HAAddr
		if member != n {
			addr = w.Link(n, member).Addr()
		}
		peers = append(peers, member.ID+"-"+addr)
	}
	return strings.Join(peers, ";")
}

// Link carries the connections that from dials.
func (w *Network) Link(from, to *cluster.Node) *Proxy { return w.proxies[[2]*cluster.Node{from, to}] }

// Between sets both links of two nodes.
func (w *Network) Between(a, b *cluster.Node, link Link) {
	w.Link(a, b).Set(link)
	w.Link(b, a).Set(link)
}

// Isolate sets every link of a node.
func (w *Network) Isolate(n *cluster.Node, link Link) {
	for _, other := range w.nodes {
		if other != n {
			w.Between(n, other, link)
		}
	}
}

// DropPackets has the kernel silently drop that percentage of the packets to
// and from the proxies, until PassPackets. It needs CanFilter.
func (w *Network) DropPackets(percent int, proxies ...*Proxy) error {
	var ports []string
	for _, p := range proxies {
		_, port, _ := net.SplitHostPort(p.Addr())
		ports = append(ports, port)
	}
	if w.table == "" {
		w.table = "dlnode" + ports[0]
	}
	chance := ""
	if percent < 100 {
		chance = fmt.Sprint("numgen random mod 100 < ", percent)
	}
	// On input, so that the sender is told nothing.
	return nft(fmt.Sprintf(`table ip %s {
		chain drops {
			type filter hook input priority 0
			tcp dport { %[2]s } %[3]s drop
			tcp sport { %[2]s } %[3]s drop
		}
	}`, w.table, strings.Join(ports, ","), chance))
}

// PassPackets ends every DropPackets.
func (w *Network) PassPackets() error {
	table := w.table
	if w.table = ""; table == "" {
		return nil
	}
	return nft("delete table ip " + table)
}

func nft(script string) error {
	if errNotIsolated != nil {
		return errNotIsolated
	}
	cmd := exec.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, out)
	}
	return nil
}

// Heal makes every link sound.
func (w *Network) Heal() error {
	for _, p := range w.proxies {
		p.Set(Link{})
	}
	return w.PassPackets()
}

// Close ends every proxy.
func (w *Network) Close() error {
	err := w.PassPackets()
	for _, p := range w.proxies {
		err = errors.Join(err, p.Close())
	}
	return err
}
