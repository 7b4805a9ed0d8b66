package ledgerfaults

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	p2pcrypto "github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

const (
	tokenPrice  = 7
	holderPrice = 3
	smallCredit = 2500 * tokenPrice
)

type node struct {
	name     string
	id       peer.ID
	signer   *record.Signer
	verifier *record.Verifier
	entry    bool
	client   bool

	up      bool
	side    int // of a partition
	crashes uint64
	runs    int // that have ended, in a crash or in order
	book    *book.Book
	board   *record.Board
	disk    disk
}

type disk struct {
	meta     *book.Meta
	debts    map[peer.ID]book.Debt
	accounts map[peer.ID]book.Account
	records  []*record.Record
}

func (w *world) populate() error {
	network := record.Network{Model: "simulated"}
	// One verifier for all only shares its memory of good signatures, which makes a run several times faster.
	verifier := record.NewVerifier(network, w.checkEntry)
	const entries, holders, clients = 2, 3, 3
	for i := range entries + holders + clients {
		signer, err := w.newSigner(network)
		if err != nil {
			return err
		}
		n := &node{
			id: signer.Statement.Peer, signer: signer, verifier: verifier, entry: i < entries, client: i >= entries+holders,
			name: fmt.Sprintf("peer %d", i), disk: disk{debts: map[peer.ID]book.Debt{}, accounts: map[peer.ID]book.Account{}},
		}
		w.nodes = append(w.nodes, n)
		w.boot(n)
	}
	for _, entry := range w.nodes[:entries] {
		for i, holder := range w.nodes[entries : entries+holders] {
			w.pairs = append(w.pairs, &pair{payer: entry, payee: holder, price: holderPrice, credit: book.Unlimited, padded: i == 0})
		}
		for i, client := range w.nodes[entries+holders:] {
			p := &pair{payer: client, payee: entry, price: tokenPrice, credit: book.Unlimited, freeloader: i == 0}
			if i == 1 {
				p.credit = smallCredit
			}
			w.pairs = append(w.pairs, p)
		}
	}
	return nil
}

func (w *world) newSigner(network record.Network) (*record.Signer, error) {
	seed := func() []byte { return crypto.Keccak256(binary.BigEndian.AppendUint64(nil, w.rand.Uint64())) }
	identity, err := p2pcrypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed()))
	if err != nil {
		return nil, err
	}
	key, err := crypto.ToECDSA(seed())
	if err != nil {
		return nil, err
	}
	return record.NewSigner(network, identity, key, common.Address{})
}

// checkEntry stands in for grants: a peer's proof is its ID.
func (w *world) checkEntry(proof []byte) (peer.ID, error) {
	if !slices.ContainsFunc(w.nodes, func(n *node) bool { return n.entry && n.id == peer.ID(proof) }) {
		return "", errors.New("not an entry")
	}
	return peer.ID(proof), nil
}

func (w *world) boot(n *node) {
	saved := book.State{Meta: n.disk.meta, Debts: slices.Collect(maps.Values(n.disk.debts)), Accounts: slices.Collect(maps.Values(n.disk.accounts))}
	config := book.Config{Terms: terms(), TopPrice: tokenPrice, Signer: n.signer, Verifier: n.verifier}
	switch w.bug {
	case forgiveOnRestart:
		for i, a := range saved.Accounts {
			saved.Accounts[i].Earned = record.Total(a.Receipt)
		}
	case overlookCrashes:
		saved.Meta = nil
	case leaveNoRoomForBursts:
		config.Window = maxBurst
	}
	n.up, n.book, n.board = true, book.New(config, saved), record.NewBoard(n.verifier)
	for _, r := range n.disk.records {
		_, err := n.board.Restore(r)
		w.must(err)
	}
	for _, p := range w.pairs {
		if p.payer == n || p.payee == n {
			p.greeted = false
		}
	}
	if w.save(n) {
		w.publish(n, n.book.State())
	}
}

// restart stops a node in order, as the service does: its sessions end in doubt, it saves, and only then marks the stop.
func (w *world) restart(n *node) {
	n.runs++
	for _, p := range w.pairs {
		if p.payer == n && p.inFlight > 0 {
			n.book.Doubt(p.payee.id, p.inFlight)
			p.doubted, p.inFlight = p.doubted+p.inFlight, 0
		}
	}
	if !w.save(n) {
		return
	}
	if n.book.Close(); w.save(n) {
		w.boot(n)
	}
}

// stopped reports whether a node is down with its orderly stop complete, so that nobody is working for it.
func (n *node) stopped() bool { return !n.up && !n.disk.meta.Running }

func (w *world) crash(n *node) {
	n.up = false
	n.crashes++
	n.runs++
	for _, p := range w.pairs {
		if p.payer == n {
			p.inFlight = 0
		}
		if p.payee == n {
			p.forgotten, p.unsaved = p.forgotten+p.unsaved, 0
		}
	}
}

// save writes a node's changed rows. During the faults it may crash with only some written, and then reports false.
func (w *world) save(n *node) bool {
	rows := n.book.Unsaved()
	torn := w.duringFaults() && w.chance(w.crashRate)
	written := func() bool { return !torn || w.chance(0.5) }
	if rows.Meta != nil && written() {
		n.disk.meta = rows.Meta
	}
	for _, d := range rows.Debts {
		if written() {
			n.disk.debts[d.Payee] = d
		}
	}
	for _, a := range rows.Accounts {
		if written() {
			n.disk.accounts[a.Payer] = a
		}
	}
	if torn {
		w.crash(n)
		return false
	}
	n.disk.records = n.board.Records()
	for _, p := range w.pairs {
		if p.payee == n {
			p.unsaved = 0
		}
	}
	w.publish(n, rows)
	return true
}
