package p2p

import (
	"errors"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/gimbal/gimbal/internal/member/folder"
)

// The book drops the peers whose addresses it learned longest ago.
const (
	maxBookPeers = 128
	// MaxEntries bounds the entries that a peer remembers and reports to.
	MaxEntries = 16
)

type bookFile struct {
	// Given holds what the user or an invite said, which stays worth trying whatever the peer says of itself.
	Given   []Contact `json:"given,omitempty"`
	Met     []Contact `json:"met,omitempty"`
	Entries []peer.ID `json:"entries,omitempty"`
	// Ports holds the last port of each transport, so that a restarted peer is where others remember it.
	Ports map[string]string `json:"ports,omitempty"`
}

// A Book is the addresses that a folder remembers, from which its owner finds the network again.
type Book struct {
	dir folder.Dir

	mu      sync.Mutex
	file    bookFile
	changed bool
	inUse   func(peer.ID) bool
}

// OpenBook reads the folder's book, which may not exist yet. A damaged one starts empty, and is replaced when it is saved.
func OpenBook(dir folder.Dir) (*Book, error) {
	b := &Book{dir: dir, inUse: func(peer.ID) bool { return false }}
	err := dir.ReadIfPresent(folder.Peers, &b.file)
	if errors.Is(err, folder.ErrDamaged) {
		b.file, b.changed, err = bookFile{}, true, nil
	}
	return b, err
}

// Save writes the book if it has changed.
func (b *Book) Save() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.changed {
		return nil
	}
	err := b.dir.Write(folder.Peers, b.file)
	b.changed = err != nil
	return err
}

// Give records addresses from the user or an invite.
func (b *Book) Give(contacts ...Contact) {
	for _, contact := range contacts {
		b.put(&b.file.Given, contact)
	}
}

func (b *Book) put(list *[]Contact, contact Contact) {
	b.mu.Lock()
	defer b.mu.Unlock()
	same := func(c Contact) bool { return c.ID == contact.ID }
	if at := slices.IndexFunc(*list, same); len(contact.Addrs) == 0 || at >= 0 && slices.Equal((*list)[at].Addrs, contact.Addrs) {
		return
	}
	*list = slices.Insert(slices.DeleteFunc(*list, same), 0, contact)
	*list, b.changed = (*list)[:min(len(*list), maxBookPeers)], true
}

func (b *Book) setInUse(inUse func(peer.ID) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inUse = inUse
}

// AddEntry records that a peer is an entry. A full book drops the oldest that is not connected, if there is one.
func (b *Book) AddEntry(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.Contains(b.file.Entries, id) {
		return
	}
	entries := slices.Insert(b.file.Entries, 0, id)
	for i := len(entries) - 1; i >= 0 && len(entries) > MaxEntries; i-- {
		if i == 0 || !b.inUse(entries[i]) {
			entries = slices.Delete(entries, i, i+1)
		}
	}
	b.changed = b.changed || entries[0] == id
	b.file.Entries = entries
}

// Entries returns the remembered entries, newest first.
func (b *Book) Entries() []peer.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.file.Entries)
}

// Peers returns everyone in the book, the given ones first.
func (b *Book) Peers() []peer.ID {
	b.mu.Lock()
	defer b.mu.Unlock()
	var ids []peer.ID
	for _, contact := range slices.Concat(b.file.Given, b.file.Met) {
		if !slices.Contains(ids, contact.ID) {
			ids = append(ids, contact.ID)
		}
	}
	return ids
}

// Addrs returns the addresses of the peers that match.
func (b *Book) Addrs(match func(peer.ID) bool) []ma.Multiaddr {
	b.mu.Lock()
	defer b.mu.Unlock()
	var addrs []ma.Multiaddr
	for _, contact := range slices.Concat(b.file.Given, b.file.Met) {
		if match(contact.ID) {
			addrs = append(addrs, contact.Multiaddrs()...)
		}
	}
	return addrs
}

// Given returns the addresses that the user or an invite gave for a peer.
func (b *Book) Given(id peer.ID) []ma.Multiaddr {
	b.mu.Lock()
	defer b.mu.Unlock()
	if at := slices.IndexFunc(b.file.Given, func(c Contact) bool { return c.ID == id }); at >= 0 {
		return b.file.Given[at].Multiaddrs()
	}
	return nil
}

func (b *Book) port(transport string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.file.Ports[transport]
}

func (b *Book) setPort(transport, port string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.file.Ports == nil {
		b.file.Ports = map[string]string{}
	}
	b.changed = b.changed || b.file.Ports[transport] != port
	b.file.Ports[transport] = port
}
