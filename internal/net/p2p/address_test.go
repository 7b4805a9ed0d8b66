package p2p

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

const someID = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"192.0.2.7:4001":                     "/ip4/192.0.2.7/tcp/4001",
		" \"192.0.2.7:4001\",\r\n":           "/ip4/192.0.2.7/tcp/4001",
		":4001":                              "/ip4/0.0.0.0/tcp/4001",
		"LocalHost:1":                        "/ip4/127.0.0.1/tcp/1",
		"[2001:db8::1]:4001":                 "/ip6/2001:db8::1/tcp/4001",
		"entry.example:4001":                 "/dns/entry.example/tcp/4001",
		"/ip6/2001:db8::1/udp/4001/quic-v1/": "/ip6/2001:db8::1/udp/4001/quic-v1",
	} {
		if got, err := parseAddr(typed); err != nil || got.String() != want {
			t.Errorf("%q is read as %v, %v", typed, got, err)
		}
	}
	for _, typed := range []string{"", "192.0.2.7", "192.0.2.7:70000", "http://entry.example:4001", "/ip4/300.0.0.1/tcp/1"} {
		if _, err := parseAddr(typed); err == nil || !strings.Contains(err.Error(), "write it like") {
			t.Errorf("%q gives %v", typed, err)
		}
	}
}

func TestPeersAreGroupedByName(t *testing.T) {
	relayed := "/ip4/192.0.2.9/tcp/1/p2p/" + someID + "/p2p-circuit"
	got, err := ParsePeers([]string{"192.0.2.7:1", "/ip4/192.0.2.9/tcp/1/p2p/" + someID, relayed}, "entry")
	if err != nil || len(got) != 2 || got[0].ID != "entry" || !slices.Equal(got[0].Addrs, []string{"/ip4/192.0.2.7/tcp/1", relayed}) || got[1].ID.String() != someID {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ParsePeers([]string{"/p2p/" + someID}, "entry"); err == nil || !strings.Contains(err.Error(), "not where it is") {
		t.Errorf("a bare ID gives %v", err)
	}
}

func TestACrowdedContactKeepsItsPublicAddress(t *testing.T) {
	addrs := []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/1")}
	for i := range 2 * MaxAddrs {
		addrs = append(addrs, ma.StringCast(fmt.Sprintf("/ip4/10.0.0.%d/tcp/1", i)))
	}
	got := NewContact("peer", append(addrs, ma.StringCast("/ip4/11.0.0.1/tcp/1"))).Addrs
	if len(got) != MaxAddrs || got[0] != "/ip4/11.0.0.1/tcp/1" || slices.Contains(got, "/ip4/127.0.0.1/tcp/1") {
		t.Errorf("got %v", got)
	}
}

func FuzzAddresses(f *testing.F) {
	for _, seed := range []string{"192.0.2.7:4001", "[::1]:0", "/ip4/1.2.3.4/udp/1/quic-v1/p2p/" + someID, "/p2p-circuit", "/unix/a b"} {
		f.Add(seed)
	}
	self, _ := peer.Decode(someID)
	f.Fuzz(func(t *testing.T, text string) {
		// As a stranger sends it, in a record or in advice.
		for _, addr := range (Contact{ID: self, Addrs: []string{text}}).Multiaddrs() {
			_, _ = portOf(addr)
			if kept := NewContact(self, []ma.Multiaddr{addr}).Addrs; len(kept) > 0 && len(kept[0]) > maxAddrText {
				t.Errorf("%q is kept", kept)
			}
		}
		// As a user types it.
		contacts, err := ParsePeers([]string{text}, self)
		if err != nil {
			return
		}
		if len(contacts) != 1 || len(contacts[0].Multiaddrs()) != 1 {
			t.Errorf("%q is accepted, and stored as %v", text, contacts)
		}
	})
}
