package p2p

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// Limits on the addresses kept or passed on for one peer.
const (
	MaxAddrs    = 16
	maxAddrText = 200
)

func parseAddr(text string) (ma.Multiaddr, error) {
	typed := strings.Trim(text, " \t\r\n\"',")
	if host, port, err := net.SplitHostPort(typed); err == nil && !strings.HasPrefix(typed, "/") {
		typed = hostPart(host) + "/tcp/" + port
	}
	addr, err := ma.NewMultiaddr(typed)
	if err != nil {
		return nil, fmt.Errorf("%q is not an address; write it like /ip4/192.0.2.7/tcp/4001 or 192.0.2.7:4001", text)
	}
	return addr, nil
}

func hostPart(host string) string {
	switch ip := net.ParseIP(host); {
	case host == "":
		return "/ip4/0.0.0.0"
	case strings.EqualFold(host, "localhost"):
		return "/ip4/127.0.0.1"
	case ip == nil:
		return "/dns/" + host
	case ip.To4() != nil:
		return "/ip4/" + ip.String()
	}
	return "/ip6/" + host
}

// ParseAddrs reads multiaddrs, or HOST:PORT for TCP.
func ParseAddrs(texts []string) ([]ma.Multiaddr, error) {
	addrs := make([]ma.Multiaddr, len(texts))
	for i, text := range texts {
		var err error
		if addrs[i], err = parseAddr(text); err != nil {
			return nil, err
		}
	}
	return addrs, nil
}

// ParsePeers reads peers' addresses. One that does not end in /p2p/ID is taken to be the given peer's.
func ParsePeers(texts []string, unnamed peer.ID) ([]Contact, error) {
	addrs, err := ParseAddrs(texts)
	if err != nil {
		return nil, err
	}
	var contacts []Contact
	for i, addr := range addrs {
		transport, id := peer.SplitAddr(addr)
		if len(transport) == 0 {
			return nil, fmt.Errorf("%q names a peer but not where it is; copy a whole address from `peernode status`", texts[i])
		}
		id = cmp.Or(id, unnamed)
		at := slices.IndexFunc(contacts, func(c Contact) bool { return c.ID == id })
		if at < 0 {
			at, contacts = len(contacts), append(contacts, Contact{ID: id})
		}
		contacts[at].Addrs = append(contacts[at].Addrs, transport.String())
	}
	return contacts, nil
}

// A Contact is a peer and where it may be, as it is stored and sent.
type Contact struct {
	ID    peer.ID  `json:"id"`
	Addrs []string `json:"addrs,omitempty"`
}

// NewContact keeps the MaxAddrs most widely useful addresses.
func NewContact(id peer.ID, addrs []ma.Multiaddr) Contact {
	reach := func(addr ma.Multiaddr) int {
		switch {
		case manet.IsPublicAddr(addr):
			return 0
		case manet.IsIPLoopback(addr):
			return 2
		}
		return 1
	}
	addrs = ma.Unique(ma.FilterAddrs(addrs, func(addr ma.Multiaddr) bool { return len(addr.String()) <= maxAddrText }))
	slices.SortStableFunc(addrs, func(a, b ma.Multiaddr) int { return reach(a) - reach(b) })
	contact := Contact{ID: id}
	for _, addr := range addrs[:min(len(addrs), MaxAddrs)] {
		contact.Addrs = append(contact.Addrs, addr.String())
	}
	return contact
}

// Multiaddrs skips what it cannot read, which may be a later release's transport.
func (c Contact) Multiaddrs() []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, text := range c.Addrs[:min(len(c.Addrs), MaxAddrs)] {
		if addr, err := ma.NewMultiaddr(text); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// Dialable returns the addresses with /p2p/ID at the end.
func (c Contact) Dialable() []string {
	dialable := make([]string, 0, len(c.Addrs))
	for _, addr := range c.Multiaddrs() {
		dialable = append(dialable, addr.String()+"/p2p/"+c.ID.String())
	}
	return dialable
}

// AllLoopback reports whether there are addresses, and all are on this machine's loopback.
func AllLoopback(addrs []ma.Multiaddr) bool {
	return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(a ma.Multiaddr) bool { return !manet.IsIPLoopback(a) })
}

func has(addr ma.Multiaddr, code int) bool {
	_, err := addr.ValueForProtocol(code)
	return err == nil
}

// IsRelayed reports whether an address goes through a relay.
func IsRelayed(addr ma.Multiaddr) bool { return has(addr, ma.P_CIRCUIT) }

// Short names a peer in a message.
func Short(id peer.ID) string { return printable.ShortID(id.String()) }
