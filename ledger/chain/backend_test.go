package chain_test

import (
	"bytes"
	"crypto/ecdsa"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/big"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/eth/ethconfig"
	"github.com/ethereum/go-ethereum/ethclient/simulated"
	"github.com/ethereum/go-ethereum/log"
	"github.com/ethereum/go-ethereum/node"

	"github.com/gimbal/gimbal/internal/test/ledgertest"
	"github.com/gimbal/gimbal/ledger/chain"
	"github.com/gimbal/gimbal/ledger/record"
)

// This is the only package that imports the simulated backend, which is slow to build.

// In wei.
const (
	unit     = 1000
	leastTip = 1_000_000_000 // for which a transaction is mined
)

// testChain runs the real bytecode behind a loopback URL, and mines each transaction as it arrives.
type testChain struct {
	*chain.Contract
	t       *testing.T
	rpc     string
	domain  record.Domain
	keys    []*ecdsa.PrivateKey // all rich
	mining  sync.Mutex
	backend *simulated.Backend
	quirks  quirks // guarded by mining
}

// quirks make the node behave as real ones do.
type quirks struct {
	// busy makes a block whenever someone looks for one, and none for a transaction's sake.
	busy bool
	// answers replaces the result of a method.
	answers map[string]string
	// tags gives a block's number for a name such as "safe".
	tags map[string]uint64
}

func (c *testChain) behave(q quirks) {
	c.mining.Lock()
	defer c.mining.Unlock()
	c.quirks = q
}

func (c *testChain) relay(w http.ResponseWriter, r *http.Request, node http.Handler) {
	c.mining.Lock()
	defer c.mining.Unlock()
	body, _ := io.ReadAll(r.Body)
	var call struct {
		ID     json.RawMessage
		Method string
	}
	_ = json.Unmarshal(body, &call)
	if answer, ok := c.quirks.answers[call.Method]; ok {
		_, _ = fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": %s, "result": %q}`, call.ID, answer)
		return
	}
	for tag, number := range c.quirks.tags {
		if call.Method == "eth_getBlockByNumber" {
			body = bytes.ReplaceAll(body, []byte(tag), fmt.Appendf(nil, "%#x", number))
		}
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	node.ServeHTTP(w, r)
	if c.quirks.busy && call.Method == "eth_blockNumber" || !c.quirks.busy && call.Method == "eth_sendRawTransaction" {
		c.backend.Commit()
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	ledgertest.Must(t, err)
}

func address(key *ecdsa.PrivateKey) common.Address { return crypto.PubkeyToAddress(key.PublicKey) }

func newChain(t *testing.T, delay time.Duration) *testChain {
	c, alloc := &testChain{t: t}, types.GenesisAlloc{}
	for i := range byte(4) {
		key, err := crypto.ToECDSA(crypto.Keccak256([]byte{i}))
		must(t, err)
		c.keys, alloc[address(key)] = append(c.keys, key), types.Account{Balance: new(big.Int).Lsh(big.NewInt(1), 100)}
	}
	var endpoint string // The node picks its port, and tells only its log.
	note := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "endpoint" && endpoint == "" {
			endpoint = a.Value.String()
		}
		return a
	}
	c.backend = simulated.NewBackend(alloc, func(n *node.Config, _ *ethconfig.Config) {
		n.HTTPHost, n.HTTPPort, n.HTTPModules = "127.0.0.1", 0, []string{"eth"}
		n.Logger = log.NewLogger(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: note}))
	}, simulated.WithMinerMinTip(big.NewInt(leastTip)))
	t.Cleanup(func() { _ = c.backend.Close() })

	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: endpoint})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.relay(w, r, proxy) }))
	t.Cleanup(server.Close)

	c.rpc = server.URL
	var err error
	c.domain, err = chain.Deploy(t.Context(), c.rpc, c.keys[0], unit, delay, func(record.Domain) {})
	must(t, err)
	c.Contract, err = chain.Open(t.Context(), c.rpc, c.domain)
	must(t, err)
	c.LosePatience()
	t.Cleanup(c.Close)
	return c
}

func (c *testChain) skip(d time.Duration) {
	c.mining.Lock()
	defer c.mining.Unlock()
	// The pool drops mined transactions in the background, and time cannot move until it has.
	err := c.backend.AdjustTime(d)
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); err = c.backend.AdjustTime(d) {
		time.Sleep(10 * time.Millisecond)
	}
	must(c.t, err)
}

// credits returns an address's balance.
func (c *testChain) credits(of common.Address) uint64 {
	wei, err := c.backend.Client().BalanceAt(c.t.Context(), of, nil)
	must(c.t, err)
	return wei.Uint64() / unit
}

func (c *testChain) state(ch chain.Channel) chain.State {
	state, err := c.State(c.t.Context(), ch)
	must(c.t, err)
	return state
}

func (c *testChain) giveGas(to common.Address) {
	c.send(c.keys[0], 10*leastTip, &to, nil)
	c.mine(1)
}

// send queues a transaction as a wallet would. One with no data carries a coin.
func (c *testChain) send(key *ecdsa.PrivateKey, price int64, to *common.Address, data []byte) {
	mined, waiting := c.nonces(address(key))
	tx := &types.LegacyTx{Nonce: mined + waiting, To: to, Data: data, Gas: 500_000, GasPrice: big.NewInt(price)}
	if data == nil {
		tx.Value = big.NewInt(1e18)
	}
	signer := types.LatestSignerForChainID(new(big.Int).SetUint64(c.domain.ChainID))
	must(c.t, c.backend.Client().SendTransaction(c.t.Context(), types.MustSignNewTx(key, signer, tx)))
	ledgertest.Eventually(c.t, "the pool has the transaction", func() bool { now, later := c.nonces(address(key)); return now+later > tx.Nonce })
}

func (c *testChain) deposit(funder *ecdsa.PrivateKey, ch chain.Channel, credits uint64) error {
	_, err := c.Deposit(c.t.Context(), funder, ch, credits)
	return err
}

// mine makes so many blocks, and returns the latest.
func (c *testChain) mine(blocks int) *types.Header {
	c.mining.Lock()
	defer c.mining.Unlock()
	for range blocks {
		c.backend.Commit()
	}
	latest, err := c.backend.Client().HeaderByNumber(c.t.Context(), nil)
	must(c.t, err)
	return latest
}

// reorganise replaces the blocks after one by a longer run that lacks their transactions.
func (c *testChain) reorganise(after *types.Header) {
	undone := c.mine(0).Number.Uint64() - after.Number.Uint64()
	c.mining.Lock()
	must(c.t, c.backend.Fork(after.Hash()))
	c.backend.Rollback()
	c.mining.Unlock()
	c.mine(int(undone) + 1)
}

// nonces counts a key's transactions that are mined, and those that wait.
func (c *testChain) nonces(of common.Address) (mined, waiting uint64) {
	mined, err := c.backend.Client().NonceAt(c.t.Context(), of, nil)
	must(c.t, err)
	pending, err := c.backend.Client().PendingNonceAt(c.t.Context(), of)
	must(c.t, err)
	return mined, max(pending, mined) - mined
}

// underquote makes the chain busy, and has the node quote a fraction of the tip that gets a transaction mined.
func (c *testChain) underquote(divisor int) {
	c.mine(50) // The base fee falls to next to nothing.
	c.behave(quirks{busy: true, answers: map[string]string{
		"eth_maxPriorityFeePerGas": fmt.Sprintf("%#x", leastTip/divisor), "eth_gasPrice": fmt.Sprintf("%#x", leastTip/divisor+leastTip/100),
	}})
}
