// Package backup keeps what clients have spent with the holders, sealed so that only entries can read it.
// Pages is an entry's side, and Store a holder's.
package backup

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/book"
)

// Limits on one entry's pages. They leave room for every account that a book may have.
const (
	MaxPages     = 2048
	MaxPageBytes = 512 << 10
	// accountsPerPage is the mean at which the number of pages doubles. Whole pages travel, so that a holder
	// cannot tell which client was active.
	accountsPerPage = 64
)

// A Page is sealed accounts.
type Page struct {
	Number int
	Digest common.Hash
	Sealed []byte
}

// Digest names a page's content.
func Digest(sealed []byte) common.Hash { return sha256.Sum256(sealed) }

// Pages is one entry's accounts, cut into pages. It is safe for concurrent use.
type Pages struct {
	entry    peer.ID
	aead     cipher.AEAD
	placeKey []byte

	mu       sync.Mutex
	pages    []map[peer.ID]book.Account
	sealed   []Page // Sealed is nil if the page has changed
	accounts int
}

// Key derives the entries' secret from stage 0's first shard, which no holder sees. With later weights, entries keep it in a file.
func Key(shard io.Reader) ([]byte, error) {
	extract := hmac.New(sha256.New, []byte("gimbal ledger backup 1"))
	_, err := io.Copy(extract, shard)
	return extract.Sum(nil), err
}

// NewPages takes what Key gives.
func NewPages(entry peer.ID, key []byte) (*Pages, error) {
	keys, err := hkdf.Expand(sha256.New, key, "", 64)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(keys[:32])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Pages{entry: entry, aead: aead, placeKey: keys[32:]}, err
}

// Put adds or replaces accounts.
func (p *Pages) Put(accounts ...book.Account) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range accounts {
		if p.accounts >= len(p.pages)*accountsPerPage && len(p.pages) < MaxPages {
			p.double()
		}
		p.put(a)
	}
}

func (p *Pages) put(a book.Account) {
	place := hmac.New(sha256.New, p.placeKey)
	place.Write([]byte(a.Payer))
	number := binary.BigEndian.Uint32(place.Sum(nil)) % uint32(len(p.pages))
	before, ok := p.pages[number][a.Payer]
	if !ok {
		p.accounts++
	}
	if !ok || !before.Equal(a) {
		p.pages[number][a.Payer], p.sealed[number] = a, Page{}
	}
}

// double moves accounts only to new pages, which have higher numbers.
func (p *Pages) double() {
	old, count := p.pages, max(1, 2*len(p.pages))
	p.pages, p.sealed, p.accounts = nil, make([]Page, count), 0
	for range count {
		p.pages = append(p.pages, map[peer.ID]book.Account{})
	}
	for _, page := range old {
		for _, a := range page {
			p.put(a)
		}
	}
}

// Sealed returns the pages, the highest number first. Written in that order, a holder's copy never lacks an account that has moved.
func (p *Pages) Sealed() ([]Page, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for number, page := range p.pages {
		if p.sealed[number].Sealed != nil {
			continue
		}
		plain, err := json.Marshal(slices.Collect(maps.Values(page)))
		if err != nil {
			return nil, err
		}
		sealed := p.aead.Seal(nil, nil, plain, []byte(p.entry))
		p.sealed[number] = Page{Number: number, Digest: Digest(sealed), Sealed: sealed}
	}
	pages := slices.Clone(p.sealed)
	slices.Reverse(pages)
	return pages, nil
}

// Open returns the accounts in a page that the given entry sealed.
func (p *Pages) Open(entry peer.ID, sealed []byte) (accounts []book.Account, err error) {
	plain, err := p.aead.Open(nil, nil, sealed, []byte(entry))
	if err == nil {
		err = json.Unmarshal(plain, &accounts)
	}
	return accounts, err
}
