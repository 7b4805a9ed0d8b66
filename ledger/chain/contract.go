// Package chain settles receipts through contracts/Channels.sol, on any EVM chain.
package chain

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/gimbal/gimbal/ledger/chain/binding"
	"github.com/gimbal/gimbal/ledger/record"
)

// Channel names a one-way channel by its pair and its two ledger keys.
type Channel struct {
	Pair         common.Hash
	Payer, Payee common.Address
}

// ChannelOf returns the channel that a receipt draws on.
func ChannelOf(r *record.Receipt) Channel {
	return Channel{Pair: r.Pair, Payer: r.Payer, Payee: r.Payee}
}

// State is a channel on the chain, in credits.
type State struct {
	Funded   uint64 // deposited, less withdrawn
	Paid     uint64
	UnlockAt uint64 // Unix seconds; zero unless a withdrawal has started
}

// Due is what redeeming a receipt would pay now.
func (s State) Due(r *record.Receipt) uint64 {
	return max(min(record.Total(r).Amount, s.Funded), s.Paid) - s.Paid
}

// Contract is a deployed contract whose code is ours.
type Contract struct {
	Unit  *big.Int // wei in a credit
	Delay time.Duration

	node
	address common.Address
	abi     *binding.Channels
	bound   *bind.BoundContract
}

// Deploy deploys a contract in which a credit is unit wei, and a withdrawal takes delay. It calls mined when the
// contract is in a block, and returns when that is confirmed, since a manifest names its contract for good.
func Deploy(ctx context.Context, rpc string, key *ecdsa.PrivateKey, unit uint64, delay time.Duration, mined func(record.Domain)) (record.Domain, error) {
	if unit == 0 || delay < time.Second || delay/time.Second > math.MaxUint32 {
		return record.Domain{}, errors.New("the unit must be at least 1 wei, and the delay between a second and 136 years")
	}
	n, err := dial(ctx, rpc)
	if err != nil {
		return record.Domain{}, err
	}
	defer n.client.Close()
	arguments := binding.NewChannels().PackConstructor(new(big.Int).SetUint64(unit), uint32(delay/time.Second))
	receipt, err := n.transact(ctx, order{doing: "deploying", key: key, data: append(common.FromHex(binding.ChannelsMetaData.Bin), arguments...)})
	if err != nil {
		return record.Domain{}, err
	}
	domain := record.Domain{ChainID: n.chainID.Uint64(), Contract: receipt.ContractAddress}
	mined(domain)
	return domain, n.Confirm(ctx, receipt.TxHash)
}

// Open connects to a contract, and refuses another chain, other code, or a node that has fallen behind.
func Open(ctx context.Context, rpc string, domain record.Domain) (*Contract, error) {
	n, err := dial(ctx, rpc)
	if err != nil {
		return nil, err
	}
	c := &Contract{node: n, address: domain.Contract, abi: binding.NewChannels()}
	c.bound = c.abi.Instance(n.client, domain.Contract)
	if err := c.inspect(ctx, domain); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Contract) inspect(ctx context.Context, domain record.Domain) error {
	if !c.chainID.IsUint64() || c.chainID.Uint64() != domain.ChainID {
		return fmt.Errorf("the node at --rpc is on chain %s, and this model is paid for on chain %d", c.chainID, domain.ChainID)
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	code, err := c.client.CodeAt(ctx, domain.Contract, nil)
	if err != nil {
		return explain("reading the contract", err)
	}
	if !bytes.Equal(code, common.FromHex(binding.RuntimeCode)) {
		return fmt.Errorf("%s is not a contract made by `peernode ledger deploy`; check that the node at --rpc is in sync", domain.Contract)
	}
	opts := &bind.CallOpts{Context: ctx}
	if c.Unit, err = bind.Call(c.bound, opts, c.abi.PackUnit(), c.abi.UnpackUnit); err != nil {
		return explain("reading the contract", err)
	}
	seconds, err := bind.Call(c.bound, opts, c.abi.PackDelay(), c.abi.UnpackDelay)
	if err != nil {
		return explain("reading the contract", err)
	}
	c.Delay = time.Duration(seconds) * time.Second
	c.patience = min(c.patience, c.Delay/32)
	latest, err := c.latest(ctx)
	if err != nil {
		return err
	}
	return checkLag(timeOf(latest), time.Now(), c.maxAge())
}

// maxAge is how old a view of the chain may be. A withdrawal that it hides then still has half of its delay to run.
func (c *Contract) maxAge() time.Duration { return c.Delay / 2 }

// Close hangs up.
func (c *Contract) Close() { c.client.Close() }

// State reads a channel at the latest block.
func (c *Contract) State(ctx context.Context, ch Channel) (State, error) {
	return c.stateAt(ctx, ch, nil)
}

func (c *Contract) stateAt(ctx context.Context, ch Channel, block *big.Int) (State, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	out, err := bind.Call(c.bound, &bind.CallOpts{Context: ctx, BlockNumber: block}, c.abi.PackChannel(ch.Pair, ch.Payer, ch.Payee), c.abi.UnpackChannel)
	if err != nil && !errors.Is(err, bind.ErrNoCode) { // Before the contract, every channel is empty.
		return State{}, explain("reading a channel", err)
	}
	return State(out), nil
}

// Time returns the latest block's time in Unix seconds, which is the clock that the delay runs on.
func (c *Contract) Time(ctx context.Context) (uint64, error) {
	latest, err := c.latest(ctx)
	if err != nil {
		return 0, err
	}
	return latest.Time, nil
}

// Deposit locks credits in a channel. Any key may pay. They count once the transaction that it returns is confirmed.
func (c *Contract) Deposit(ctx context.Context, funder *ecdsa.PrivateKey, ch Channel, credits uint64) (common.Hash, error) {
	receipt, err := c.transact(ctx, order{
		doing: "depositing", key: funder, ledgerKey: crypto.PubkeyToAddress(funder.PublicKey) == ch.Payer,
		to: &c.address, data: c.abi.PackDeposit(ch.Pair, ch.Payer, ch.Payee), value: new(big.Int).Mul(c.Unit, new(big.Int).SetUint64(credits)),
	})
	if err != nil {
		return common.Hash{}, err
	}
	return receipt.TxHash, nil
}

// Redeem sends what a receipt is still worth to its payout address.
func (c *Contract) Redeem(ctx context.Context, payee *ecdsa.PrivateKey, r *record.Receipt) error {
	return c.redeem(ctx, payee, r, nil)
}

func (c *Contract) redeem(ctx context.Context, payee *ecdsa.PrivateKey, r *record.Receipt, budget *big.Int) error {
	return c.call(ctx, order{doing: "redeeming", key: payee, budget: budget, data: c.abi.PackRedeem(r.Pair, r.Payer, r.Payout, r.Amount, r.Tokens, r.Signature)})
}

// StartWithdrawal starts the delay.
func (c *Contract) StartWithdrawal(ctx context.Context, payer *ecdsa.PrivateKey, ch Channel) error {
	return c.call(ctx, order{doing: "starting a withdrawal", key: payer, data: c.abi.PackStartWithdrawal(ch.Pair, ch.Payee)})
}

// Withdraw takes what is left in a channel, once the delay has passed.
func (c *Contract) Withdraw(ctx context.Context, payer *ecdsa.PrivateKey, ch Channel, to common.Address) error {
	return c.call(ctx, order{doing: "withdrawing", key: payer, data: c.abi.PackWithdraw(ch.Pair, ch.Payee, to)})
}

// call is for what only a ledger key can do.
func (c *Contract) call(ctx context.Context, o order) error {
	o.to, o.ledgerKey = &c.address, true
	_, err := c.transact(ctx, o)
	return err
}
