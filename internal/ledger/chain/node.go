package chain

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/gimbal/gimbal/internal/printable"
)

const (
	readTimeout = 20 * time.Second
	mineTimeout = 5 * time.Minute
)

// node is a connection to a chain's JSON-RPC endpoint.
type node struct {
	client  *ethclient.Client
	chainID *big.Int
}

func dial(ctx context.Context, rpc string) (node, error) {
	rpc = strings.TrimSpace(rpc)
	if !strings.Contains(rpc, "://") {
		return node{}, errors.New("--rpc must be a URL, such as http://127.0.0.1:8545")
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := ethclient.DialContext(ctx, rpc)
	if err != nil {
		return node{}, explain("reaching the node at --rpc", err)
	}
	chainID, err := client.ChainID(ctx)
	if err != nil {
		client.Close()
		return node{}, explain("reaching the node at --rpc", err)
	}
	return node{client, chainID}, nil
}

// transact sends a transaction and waits until it is in a block.
func (n node) transact(ctx context.Context, doing string, key *ecdsa.PrivateKey,
	send func(*bind.TransactOpts) (*types.Transaction, error),
) (*types.Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, mineTimeout)
	defer cancel()
	from := crypto.PubkeyToAddress(key.PublicKey)
	// Nodes word an empty account's failure in many ways, none of them clear.
	if balance, err := n.client.BalanceAt(ctx, from, nil); err == nil && balance.Sign() == 0 {
		return nil, fmt.Errorf("%s: %s has no coin for gas; send it a little", doing, from)
	}
	opts := bind.NewKeyedTransactor(key, n.chainID)
	opts.Context = ctx
	tx, err := send(opts)
	if err != nil {
		return nil, explain(fmt.Sprintf("%s from %s", doing, from), err)
	}
	receipt, err := bind.WaitMined(ctx, n.client, tx.Hash())
	if err != nil {
		return nil, explain(fmt.Sprintf("%s: transaction %s was sent and may yet be mined, so check before trying again", doing, tx.Hash()), err)
	}
	if receipt.Status != types.ReceiptStatusSuccessful {
		return nil, fmt.Errorf("%s: transaction %s reverted", doing, tx.Hash())
	}
	return receipt, nil
}

// explain makes a node's error fit to print. It drops the URL, which often holds an API key.
func explain(doing string, err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("%s: %s", doing, printable.Line(err.Error()))
}
