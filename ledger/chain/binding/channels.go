// Code generated via abigen V2 - DO NOT EDIT.
// This file is a generated binding and any manual changes will be lost.

package binding

import (
	"bytes"
	"errors"
	"math/big"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// Reference imports to suppress errors if they are not otherwise used.
var (
	_ = bytes.Equal
	_ = errors.New
	_ = big.NewInt
	_ = common.Big1
	_ = types.BloomLookup
	_ = abi.ConvertType
)

// ChannelsMetaData contains all meta data concerning the Channels contract.
var ChannelsMetaData = bind.MetaData{
	ABI: "[{\"inputs\":[{\"internalType\":\"uint128\",\"name\":\"weiPerCredit\",\"type\":\"uint128\"},{\"internalType\":\"uint32\",\"name\":\"delaySeconds\",\"type\":\"uint32\"}],\"stateMutability\":\"nonpayable\",\"type\":\"constructor\"},{\"anonymous\":false,\"inputs\":[{\"indexed\":true,\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"},{\"indexed\":false,\"internalType\":\"uint64\",\"name\":\"amount\",\"type\":\"uint64\"}],\"name\":\"Deposited\",\"type\":\"event\"},{\"anonymous\":false,\"inputs\":[{\"indexed\":true,\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"},{\"indexed\":false,\"internalType\":\"uint64\",\"name\":\"amount\",\"type\":\"uint64\"}],\"name\":\"Redeemed\",\"type\":\"event\"},{\"anonymous\":false,\"inputs\":[{\"indexed\":true,\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"},{\"indexed\":false,\"internalType\":\"uint64\",\"name\":\"unlockAt\",\"type\":\"uint64\"}],\"name\":\"WithdrawalStarted\",\"type\":\"event\"},{\"anonymous\":false,\"inputs\":[{\"indexed\":true,\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"indexed\":true,\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"},{\"indexed\":false,\"internalType\":\"uint64\",\"name\":\"amount\",\"type\":\"uint64\"}],\"name\":\"Withdrawn\",\"type\":\"event\"},{\"inputs\":[{\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"}],\"name\":\"channel\",\"outputs\":[{\"internalType\":\"uint64\",\"name\":\"funded\",\"type\":\"uint64\"},{\"internalType\":\"uint64\",\"name\":\"paid\",\"type\":\"uint64\"},{\"internalType\":\"uint64\",\"name\":\"unlockAt\",\"type\":\"uint64\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"delay\",\"outputs\":[{\"internalType\":\"uint32\",\"name\":\"\",\"type\":\"uint32\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"}],\"name\":\"deposit\",\"outputs\":[],\"stateMutability\":\"payable\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"internalType\":\"address\",\"name\":\"payer\",\"type\":\"address\"},{\"internalType\":\"address\",\"name\":\"payout\",\"type\":\"address\"},{\"internalType\":\"uint64\",\"name\":\"amount\",\"type\":\"uint64\"},{\"internalType\":\"uint64\",\"name\":\"tokens\",\"type\":\"uint64\"},{\"internalType\":\"bytes\",\"name\":\"signature\",\"type\":\"bytes\"}],\"name\":\"redeem\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"}],\"name\":\"startWithdrawal\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"},{\"inputs\":[],\"name\":\"unit\",\"outputs\":[{\"internalType\":\"uint128\",\"name\":\"\",\"type\":\"uint128\"}],\"stateMutability\":\"view\",\"type\":\"function\"},{\"inputs\":[{\"internalType\":\"bytes32\",\"name\":\"pair\",\"type\":\"bytes32\"},{\"internalType\":\"address\",\"name\":\"payee\",\"type\":\"address\"},{\"internalType\":\"address\",\"name\":\"to\",\"type\":\"address\"}],\"name\":\"withdraw\",\"outputs\":[],\"stateMutability\":\"nonpayable\",\"type\":\"function\"}]",
	ID:  "Channels",
	Bin: "0x608060405234801561001057600080fd5b50604051610f21380380610f2183398101604081905261002f916100dd565b6000826001600160801b031611801561004e575060008163ffffffff16115b6100a85760405162461bcd60e51b815260206004820152602160248201527f756e697420616e642064656c6179206d7573742062652061626f7665207a65726044820152606f60f81b606482015260840160405180910390fd5b6000805463ffffffff909216600160801b026001600160a01b03199092166001600160801b039093169290921717905561012c565b600080604083850312156100f057600080fd5b82516001600160801b038116811461010757600080fd5b602084015190925063ffffffff8116811461012157600080fd5b809150509250929050565b610de68061013b6000396000f3fe6080604052600436106100705760003560e01c8063808ce6081161004e578063808ce608146100e8578063907af6c014610132578063bb70ca161461016a578063d98940171461018a57600080fd5b80635bf3396d146100755780636a42b8f8146100975780637f8698e6146100d5575b600080fd5b34801561008157600080fd5b50610095610090366004610b8f565b6101aa565b005b3480156100a357600080fd5b506000546100bb90600160801b900463ffffffff1681565b60405163ffffffff90911681526020015b60405180910390f35b6100956100e3366004610bbb565b6102ad565b3480156100f457600080fd5b50610108610103366004610bbb565b61042c565b604080516001600160401b03948516815292841660208401529216918101919091526060016100cc565b34801561013e57600080fd5b50600054610152906001600160801b031681565b6040516001600160801b0390911681526020016100cc565b34801561017657600080fd5b50610095610185366004610c0e565b610468565b34801561019657600080fd5b506100956101a5366004610bbb565b6106ad565b60006101b7833384610824565b8054909150600160801b90046001600160401b03161561021e5760405162461bcd60e51b815260206004820152601a60248201527f7769746864726177616c20616c7265616479207374617274656400000000000060448201526064015b60405180910390fd5b60005461023890600160801b900463ffffffff1642610ce4565b815467ffffffffffffffff60801b1916600160801b6001600160401b0392831681029190911780845560405191900490911681526001600160a01b03831690339085907f68324d69df0ec71bd1d168568cf2f18c36e3ad9235de8c7aa884a314a7b492cb9060200160405180910390a4505050565b600080546102c4906001600160801b031634610d09565b90506000811180156102eb575060005434906102e9906001600160801b031683610d2b565b145b6103375760405162461bcd60e51b815260206004820152601d60248201527f6e6f7420612077686f6c65206e756d626572206f6620637265646974730000006044820152606401610215565b6001600160401b038111156103825760405162461bcd60e51b81526020600482015260116024820152706465706f73697420746f6f206c6172676560781b6044820152606401610215565b8061038e858585610824565b80546000906103a79084906001600160401b0316610ce4565b92506101000a8154816001600160401b0302191690836001600160401b03160217905550816001600160a01b0316836001600160a01b0316857f461aed37261197ca4e31f5c2d7f30d57c277fb7ec269a989b27908aa35bf0dae8460405161041e91906001600160401b0391909116815260200190565b60405180910390a450505050565b60008060008061043d878787610824565b546001600160401b0380821699600160401b830482169950600160801b909204169650945050505050565b6001600160a01b0385166104b25760405162461bcd60e51b81526020600482015260116024820152706e6f207061796f7574206164647265737360781b6044820152606401610215565b604080517fb1daa1f0398d1d1d06bb24c9ee890f7a094139c0155a83a418826c9d602168fd60208201529081018890526001600160a01b038088166060830152336080830152861660a08201526001600160401b0380861660c0830152841660e082015260009061010001604051602081830303815290604052805190602001209050866001600160a01b031661054a828585610886565b6001600160a01b0316146105705760405162461bcd60e51b815260040161021590610d42565b600061057d898933610824565b80549091506000906001600160401b03908116908816106105a85781546001600160401b03166105aa565b865b82549091506001600160401b03600160401b9091048116908216116106025760405162461bcd60e51b815260206004820152600e60248201526d6e6f7468696e6720746f2070617960901b6044820152606401610215565b815460009061062190600160401b90046001600160401b031683610d69565b83546001600160401b03848116600160401b026fffffffffffffffff000000000000000019909216919091178555604051908216815290915033906001600160a01b038c16908d907f01deb31f8818bf3018435cb504cd7dd498b350eac58e4355d385942911866e699060200160405180910390a46106a08982610aa7565b5050505050505050505050565b60006106ba843385610824565b8054909150600160801b90046001600160401b0316158015906106ee57508054600160801b90046001600160401b03164210155b61072e5760405162461bcd60e51b815260206004820152601160248201527019195c1bdcda5d081a5cc81b1bd8dad959607a1b6044820152606401610215565b6001600160a01b0382166107785760405162461bcd60e51b81526020600482015260116024820152706e6f207061796f7574206164647265737360781b6044820152606401610215565b8054600090610799906001600160401b03600160401b820481169116610d69565b825477ffffffffffffffff0000000000000000ffffffffffffffff1981166001600160401b03600160401b909204821617845560405190821681529091506001600160a01b03851690339087907f49bf22e664d7b097003d941f908f9e634c504e4c7ac5b5b7f891fb3646939bf19060200160405180910390a461081d8382610aa7565b5050505050565b600060016000858585604051602001610859939291909283526001600160a01b03918216602084015216604082015260600190565b60405160208183030381529060405280519060200120815260200190815260200160002090509392505050565b60006041821480156108ce57507f7fffffffffffffffffffffffffffffff5d576e7357a4501ddfe92f46681b20a06108c2604060208587610d88565b6108cb91610db2565b11155b6108ea5760405162461bcd60e51b815260040161021590610d42565b604080517f8b73c3c69bb8fe3d512ecc4cf759cc79239f7b179b0ffacaa9a75d522b39400f60208201527fff2486cebf07e8182d03ced3eb872d8c4c39500b45e3ff241097f0a1b3cda4d8918101919091527fc89efdaa54c0f20c7adf612882df0950f5a951637e0307cdcb4c672f298b8bc660608201524660808201523060a082015260009060c001604051602081830303815290604052805190602001209050600081866040516020016109b792919061190160f01b81526002810192909252602282015260420190565b604051602081830303815290604052805190602001209050600181868660408181106109e5576109e5610dd0565b919091013560f81c90506109fd60206000898b610d88565b610a0691610db2565b610a14604060208a8c610d88565b610a1d91610db2565b6040805160008152602081018083529590955260ff909316928401929092526060830152608082015260a0016020604051602081039080840390855afa158015610a6b573d6000803e3d6000fd5b5050604051601f1901519350506001600160a01b038316610a9e5760405162461bcd60e51b815260040161021590610d42565b50509392505050565b600080546001600160a01b03841690610ad2906001600160801b03166001600160401b038516610d2b565b604051600081818185875af1925050503d8060008114610b0e576040519150601f19603f3d011682016040523d82523d6000602084013e610b13565b606091505b5050905080610b6e5760405162461bcd60e51b815260206004820152602160248201527f74686520726563697069656e74207265667573656420746865207061796d656e6044820152601d60fa1b6064820152608401610215565b505050565b80356001600160a01b0381168114610b8a57600080fd5b919050565b60008060408385031215610ba257600080fd5b82359150610bb260208401610b73565b90509250929050565b600080600060608486031215610bd057600080fd5b83359250610be060208501610b73565b9150610bee60408501610b73565b90509250925092565b80356001600160401b0381168114610b8a57600080fd5b600080600080600080600060c0888a031215610c2957600080fd5b87359650610c3960208901610b73565b9550610c4760408901610b73565b9450610c5560608901610bf7565b9350610c6360808901610bf7565b925060a08801356001600160401b03811115610c7e57600080fd5b8801601f81018a13610c8f57600080fd5b80356001600160401b03811115610ca557600080fd5b8a6020828401011115610cb757600080fd5b602082019350809250505092959891949750929550565b634e487b7160e01b600052601160045260246000fd5b6001600160401b038181168382160190811115610d0357610d03610cce565b92915050565b600082610d2657634e487b7160e01b600052601260045260246000fd5b500490565b8082028115828204841417610d0357610d03610cce565b6020808252600d908201526c626164207369676e617475726560981b604082015260600190565b6001600160401b038281168282160390811115610d0357610d03610cce565b60008085851115610d9857600080fd5b83861115610da557600080fd5b5050820193919092039150565b80356020831015610d0357600019602084900360031b1b1692915050565b634e487b7160e01b600052603260045260246000fd",
}

// Channels is an auto generated Go binding around an Ethereum contract.
type Channels struct {
	abi abi.ABI
}

// GetABI returns the ABI associated with this contract binding.
func (c *Channels) GetABI() abi.ABI {
	return c.abi
}

// NewChannels creates a new instance of Channels.
func NewChannels() *Channels {
	parsed, err := ChannelsMetaData.ParseABI()
	if err != nil {
		panic(errors.New("invalid ABI: " + err.Error()))
	}
	return &Channels{abi: *parsed}
}

// Instance creates a wrapper for a deployed contract instance at the given address.
// Use this to create the instance object passed to abigen v2 library functions Call, Transact, etc.
func (c *Channels) Instance(backend bind.ContractBackend, addr common.Address) *bind.BoundContract {
	return bind.NewBoundContract(addr, c.abi, backend, backend, backend)
}

// PackConstructor is the Go binding used to pack the parameters required for
// contract deployment.
//
// Solidity: constructor(uint128 weiPerCredit, uint32 delaySeconds) returns()
func (channels *Channels) PackConstructor(weiPerCredit *big.Int, delaySeconds uint32) []byte {
	enc, err := channels.abi.Pack("", weiPerCredit, delaySeconds)
	if err != nil {
		panic(err)
	}
	return enc
}

// PackChannel is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x808ce608.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function channel(bytes32 pair, address payer, address payee) view returns(uint64 funded, uint64 paid, uint64 unlockAt)
func (channels *Channels) PackChannel(pair [32]byte, payer common.Address, payee common.Address) []byte {
	enc, err := channels.abi.Pack("channel", pair, payer, payee)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackChannel is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x808ce608.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function channel(bytes32 pair, address payer, address payee) view returns(uint64 funded, uint64 paid, uint64 unlockAt)
func (channels *Channels) TryPackChannel(pair [32]byte, payer common.Address, payee common.Address) ([]byte, error) {
	return channels.abi.Pack("channel", pair, payer, payee)
}

// ChannelOutput serves as a container for the return parameters of contract
// method Channel.
type ChannelOutput struct {
	Funded   uint64
	Paid     uint64
	UnlockAt uint64
}

// UnpackChannel is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x808ce608.
//
// Solidity: function channel(bytes32 pair, address payer, address payee) view returns(uint64 funded, uint64 paid, uint64 unlockAt)
func (channels *Channels) UnpackChannel(data []byte) (ChannelOutput, error) {
	out, err := channels.abi.Unpack("channel", data)
	outstruct := new(ChannelOutput)
	if err != nil {
		return *outstruct, err
	}
	outstruct.Funded = *abi.ConvertType(out[0], new(uint64)).(*uint64)
	outstruct.Paid = *abi.ConvertType(out[1], new(uint64)).(*uint64)
	outstruct.UnlockAt = *abi.ConvertType(out[2], new(uint64)).(*uint64)
	return *outstruct, nil
}

// PackDelay is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x6a42b8f8.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function delay() view returns(uint32)
func (channels *Channels) PackDelay() []byte {
	enc, err := channels.abi.Pack("delay")
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackDelay is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x6a42b8f8.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function delay() view returns(uint32)
func (channels *Channels) TryPackDelay() ([]byte, error) {
	return channels.abi.Pack("delay")
}

// UnpackDelay is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x6a42b8f8.
//
// Solidity: function delay() view returns(uint32)
func (channels *Channels) UnpackDelay(data []byte) (uint32, error) {
	out, err := channels.abi.Unpack("delay", data)
	if err != nil {
		return *new(uint32), err
	}
	out0 := *abi.ConvertType(out[0], new(uint32)).(*uint32)
	return out0, nil
}

// PackDeposit is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x7f8698e6.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function deposit(bytes32 pair, address payer, address payee) payable returns()
func (channels *Channels) PackDeposit(pair [32]byte, payer common.Address, payee common.Address) []byte {
	enc, err := channels.abi.Pack("deposit", pair, payer, payee)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackDeposit is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x7f8698e6.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function deposit(bytes32 pair, address payer, address payee) payable returns()
func (channels *Channels) TryPackDeposit(pair [32]byte, payer common.Address, payee common.Address) ([]byte, error) {
	return channels.abi.Pack("deposit", pair, payer, payee)
}

// PackRedeem is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xbb70ca16.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function redeem(bytes32 pair, address payer, address payout, uint64 amount, uint64 tokens, bytes signature) returns()
func (channels *Channels) PackRedeem(pair [32]byte, payer common.Address, payout common.Address, amount uint64, tokens uint64, signature []byte) []byte {
	enc, err := channels.abi.Pack("redeem", pair, payer, payout, amount, tokens, signature)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackRedeem is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xbb70ca16.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function redeem(bytes32 pair, address payer, address payout, uint64 amount, uint64 tokens, bytes signature) returns()
func (channels *Channels) TryPackRedeem(pair [32]byte, payer common.Address, payout common.Address, amount uint64, tokens uint64, signature []byte) ([]byte, error) {
	return channels.abi.Pack("redeem", pair, payer, payout, amount, tokens, signature)
}

// PackStartWithdrawal is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x5bf3396d.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function startWithdrawal(bytes32 pair, address payee) returns()
func (channels *Channels) PackStartWithdrawal(pair [32]byte, payee common.Address) []byte {
	enc, err := channels.abi.Pack("startWithdrawal", pair, payee)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackStartWithdrawal is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x5bf3396d.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function startWithdrawal(bytes32 pair, address payee) returns()
func (channels *Channels) TryPackStartWithdrawal(pair [32]byte, payee common.Address) ([]byte, error) {
	return channels.abi.Pack("startWithdrawal", pair, payee)
}

// PackUnit is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x907af6c0.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function unit() view returns(uint128)
func (channels *Channels) PackUnit() []byte {
	enc, err := channels.abi.Pack("unit")
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackUnit is the Go binding used to pack the parameters required for calling
// the contract method with ID 0x907af6c0.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function unit() view returns(uint128)
func (channels *Channels) TryPackUnit() ([]byte, error) {
	return channels.abi.Pack("unit")
}

// UnpackUnit is the Go binding that unpacks the parameters returned
// from invoking the contract method with ID 0x907af6c0.
//
// Solidity: function unit() view returns(uint128)
func (channels *Channels) UnpackUnit(data []byte) (*big.Int, error) {
	out, err := channels.abi.Unpack("unit", data)
	if err != nil {
		return new(big.Int), err
	}
	out0 := abi.ConvertType(out[0], new(big.Int)).(*big.Int)
	return out0, nil
}

// PackWithdraw is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xd9894017.  This method will panic if any
// invalid/nil inputs are passed.
//
// Solidity: function withdraw(bytes32 pair, address payee, address to) returns()
func (channels *Channels) PackWithdraw(pair [32]byte, payee common.Address, to common.Address) []byte {
	enc, err := channels.abi.Pack("withdraw", pair, payee, to)
	if err != nil {
		panic(err)
	}
	return enc
}

// TryPackWithdraw is the Go binding used to pack the parameters required for calling
// the contract method with ID 0xd9894017.  This method will return an error
// if any inputs are invalid/nil.
//
// Solidity: function withdraw(bytes32 pair, address payee, address to) returns()
func (channels *Channels) TryPackWithdraw(pair [32]byte, payee common.Address, to common.Address) ([]byte, error) {
	return channels.abi.Pack("withdraw", pair, payee, to)
}

// ChannelsDeposited represents a Deposited event raised by the Channels contract.
type ChannelsDeposited struct {
	Pair   [32]byte
	Payer  common.Address
	Payee  common.Address
	Amount uint64
	Raw    *types.Log // Blockchain specific contextual infos
}

const ChannelsDepositedEventName = "Deposited"

// ContractEventName returns the user-defined event name.
func (ChannelsDeposited) ContractEventName() string {
	return ChannelsDepositedEventName
}

// UnpackDepositedEvent is the Go binding that unpacks the event data emitted
// by contract.
//
// Solidity: event Deposited(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 amount)
func (channels *Channels) UnpackDepositedEvent(log *types.Log) (*ChannelsDeposited, error) {
	event := "Deposited"
	if len(log.Topics) == 0 {
		return nil, bind.ErrNoEventSignature
	}
	if log.Topics[0] != channels.abi.Events[event].ID {
		return nil, bind.ErrEventSignatureMismatch
	}
	out := new(ChannelsDeposited)
	if len(log.Data) > 0 {
		if err := channels.abi.UnpackIntoInterface(out, event, log.Data); err != nil {
			return nil, err
		}
	}
	var indexed abi.Arguments
	for _, arg := range channels.abi.Events[event].Inputs {
		if arg.Indexed {
			indexed = append(indexed, arg)
		}
	}
	if err := abi.ParseTopics(out, indexed, log.Topics[1:]); err != nil {
		return nil, err
	}
	out.Raw = log
	return out, nil
}

// ChannelsRedeemed represents a Redeemed event raised by the Channels contract.
type ChannelsRedeemed struct {
	Pair   [32]byte
	Payer  common.Address
	Payee  common.Address
	Amount uint64
	Raw    *types.Log // Blockchain specific contextual infos
}

const ChannelsRedeemedEventName = "Redeemed"

// ContractEventName returns the user-defined event name.
func (ChannelsRedeemed) ContractEventName() string {
	return ChannelsRedeemedEventName
}

// UnpackRedeemedEvent is the Go binding that unpacks the event data emitted
// by contract.
//
// Solidity: event Redeemed(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 amount)
func (channels *Channels) UnpackRedeemedEvent(log *types.Log) (*ChannelsRedeemed, error) {
	event := "Redeemed"
	if len(log.Topics) == 0 {
		return nil, bind.ErrNoEventSignature
	}
	if log.Topics[0] != channels.abi.Events[event].ID {
		return nil, bind.ErrEventSignatureMismatch
	}
	out := new(ChannelsRedeemed)
	if len(log.Data) > 0 {
		if err := channels.abi.UnpackIntoInterface(out, event, log.Data); err != nil {
			return nil, err
		}
	}
	var indexed abi.Arguments
	for _, arg := range channels.abi.Events[event].Inputs {
		if arg.Indexed {
			indexed = append(indexed, arg)
		}
	}
	if err := abi.ParseTopics(out, indexed, log.Topics[1:]); err != nil {
		return nil, err
	}
	out.Raw = log
	return out, nil
}

// ChannelsWithdrawalStarted represents a WithdrawalStarted event raised by the Channels contract.
type ChannelsWithdrawalStarted struct {
	Pair     [32]byte
	Payer    common.Address
	Payee    common.Address
	UnlockAt uint64
	Raw      *types.Log // Blockchain specific contextual infos
}

const ChannelsWithdrawalStartedEventName = "WithdrawalStarted"

// ContractEventName returns the user-defined event name.
func (ChannelsWithdrawalStarted) ContractEventName() string {
	return ChannelsWithdrawalStartedEventName
}

// UnpackWithdrawalStartedEvent is the Go binding that unpacks the event data emitted
// by contract.
//
// Solidity: event WithdrawalStarted(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 unlockAt)
func (channels *Channels) UnpackWithdrawalStartedEvent(log *types.Log) (*ChannelsWithdrawalStarted, error) {
	event := "WithdrawalStarted"
	if len(log.Topics) == 0 {
		return nil, bind.ErrNoEventSignature
	}
	if log.Topics[0] != channels.abi.Events[event].ID {
		return nil, bind.ErrEventSignatureMismatch
	}
	out := new(ChannelsWithdrawalStarted)
	if len(log.Data) > 0 {
		if err := channels.abi.UnpackIntoInterface(out, event, log.Data); err != nil {
			return nil, err
		}
	}
	var indexed abi.Arguments
	for _, arg := range channels.abi.Events[event].Inputs {
		if arg.Indexed {
			indexed = append(indexed, arg)
		}
	}
	if err := abi.ParseTopics(out, indexed, log.Topics[1:]); err != nil {
		return nil, err
	}
	out.Raw = log
	return out, nil
}

// ChannelsWithdrawn represents a Withdrawn event raised by the Channels contract.
type ChannelsWithdrawn struct {
	Pair   [32]byte
	Payer  common.Address
	Payee  common.Address
	Amount uint64
	Raw    *types.Log // Blockchain specific contextual infos
}

const ChannelsWithdrawnEventName = "Withdrawn"

// ContractEventName returns the user-defined event name.
func (ChannelsWithdrawn) ContractEventName() string {
	return ChannelsWithdrawnEventName
}

// UnpackWithdrawnEvent is the Go binding that unpacks the event data emitted
// by contract.
//
// Solidity: event Withdrawn(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 amount)
func (channels *Channels) UnpackWithdrawnEvent(log *types.Log) (*ChannelsWithdrawn, error) {
	event := "Withdrawn"
	if len(log.Topics) == 0 {
		return nil, bind.ErrNoEventSignature
	}
	if log.Topics[0] != channels.abi.Events[event].ID {
		return nil, bind.ErrEventSignatureMismatch
	}
	out := new(ChannelsWithdrawn)
	if len(log.Data) > 0 {
		if err := channels.abi.UnpackIntoInterface(out, event, log.Data); err != nil {
			return nil, err
		}
	}
	var indexed abi.Arguments
	for _, arg := range channels.abi.Events[event].Inputs {
		if arg.Indexed {
			indexed = append(indexed, arg)
		}
	}
	if err := abi.ParseTopics(out, indexed, log.Topics[1:]); err != nil {
		return nil, err
	}
	out.Raw = log
	return out, nil
}

// RuntimeCode is the code of a deployed contract.
const RuntimeCode = "0x6080604052600436106100705760003560e01c8063808ce6081161004e578063808ce608146100e8578063907af6c014610132578063bb70ca161461016a578063d98940171461018a57600080fd5b80635bf3396d146100755780636a42b8f8146100975780637f8698e6146100d5575b600080fd5b34801561008157600080fd5b50610095610090366004610b8f565b6101aa565b005b3480156100a357600080fd5b506000546100bb90600160801b900463ffffffff1681565b60405163ffffffff90911681526020015b60405180910390f35b6100956100e3366004610bbb565b6102ad565b3480156100f457600080fd5b50610108610103366004610bbb565b61042c565b604080516001600160401b03948516815292841660208401529216918101919091526060016100cc565b34801561013e57600080fd5b50600054610152906001600160801b031681565b6040516001600160801b0390911681526020016100cc565b34801561017657600080fd5b50610095610185366004610c0e565b610468565b34801561019657600080fd5b506100956101a5366004610bbb565b6106ad565b60006101b7833384610824565b8054909150600160801b90046001600160401b03161561021e5760405162461bcd60e51b815260206004820152601a60248201527f7769746864726177616c20616c7265616479207374617274656400000000000060448201526064015b60405180910390fd5b60005461023890600160801b900463ffffffff1642610ce4565b815467ffffffffffffffff60801b1916600160801b6001600160401b0392831681029190911780845560405191900490911681526001600160a01b03831690339085907f68324d69df0ec71bd1d168568cf2f18c36e3ad9235de8c7aa884a314a7b492cb9060200160405180910390a4505050565b600080546102c4906001600160801b031634610d09565b90506000811180156102eb575060005434906102e9906001600160801b031683610d2b565b145b6103375760405162461bcd60e51b815260206004820152601d60248201527f6e6f7420612077686f6c65206e756d626572206f6620637265646974730000006044820152606401610215565b6001600160401b038111156103825760405162461bcd60e51b81526020600482015260116024820152706465706f73697420746f6f206c6172676560781b6044820152606401610215565b8061038e858585610824565b80546000906103a79084906001600160401b0316610ce4565b92506101000a8154816001600160401b0302191690836001600160401b03160217905550816001600160a01b0316836001600160a01b0316857f461aed37261197ca4e31f5c2d7f30d57c277fb7ec269a989b27908aa35bf0dae8460405161041e91906001600160401b0391909116815260200190565b60405180910390a450505050565b60008060008061043d878787610824565b546001600160401b0380821699600160401b830482169950600160801b909204169650945050505050565b6001600160a01b0385166104b25760405162461bcd60e51b81526020600482015260116024820152706e6f207061796f7574206164647265737360781b6044820152606401610215565b604080517fb1daa1f0398d1d1d06bb24c9ee890f7a094139c0155a83a418826c9d602168fd60208201529081018890526001600160a01b038088166060830152336080830152861660a08201526001600160401b0380861660c0830152841660e082015260009061010001604051602081830303815290604052805190602001209050866001600160a01b031661054a828585610886565b6001600160a01b0316146105705760405162461bcd60e51b815260040161021590610d42565b600061057d898933610824565b80549091506000906001600160401b03908116908816106105a85781546001600160401b03166105aa565b865b82549091506001600160401b03600160401b9091048116908216116106025760405162461bcd60e51b815260206004820152600e60248201526d6e6f7468696e6720746f2070617960901b6044820152606401610215565b815460009061062190600160401b90046001600160401b031683610d69565b83546001600160401b03848116600160401b026fffffffffffffffff000000000000000019909216919091178555604051908216815290915033906001600160a01b038c16908d907f01deb31f8818bf3018435cb504cd7dd498b350eac58e4355d385942911866e699060200160405180910390a46106a08982610aa7565b5050505050505050505050565b60006106ba843385610824565b8054909150600160801b90046001600160401b0316158015906106ee57508054600160801b90046001600160401b03164210155b61072e5760405162461bcd60e51b815260206004820152601160248201527019195c1bdcda5d081a5cc81b1bd8dad959607a1b6044820152606401610215565b6001600160a01b0382166107785760405162461bcd60e51b81526020600482015260116024820152706e6f207061796f7574206164647265737360781b6044820152606401610215565b8054600090610799906001600160401b03600160401b820481169116610d69565b825477ffffffffffffffff0000000000000000ffffffffffffffff1981166001600160401b03600160401b909204821617845560405190821681529091506001600160a01b03851690339087907f49bf22e664d7b097003d941f908f9e634c504e4c7ac5b5b7f891fb3646939bf19060200160405180910390a461081d8382610aa7565b5050505050565b600060016000858585604051602001610859939291909283526001600160a01b03918216602084015216604082015260600190565b60405160208183030381529060405280519060200120815260200190815260200160002090509392505050565b60006041821480156108ce57507f7fffffffffffffffffffffffffffffff5d576e7357a4501ddfe92f46681b20a06108c2604060208587610d88565b6108cb91610db2565b11155b6108ea5760405162461bcd60e51b815260040161021590610d42565b604080517f8b73c3c69bb8fe3d512ecc4cf759cc79239f7b179b0ffacaa9a75d522b39400f60208201527fff2486cebf07e8182d03ced3eb872d8c4c39500b45e3ff241097f0a1b3cda4d8918101919091527fc89efdaa54c0f20c7adf612882df0950f5a951637e0307cdcb4c672f298b8bc660608201524660808201523060a082015260009060c001604051602081830303815290604052805190602001209050600081866040516020016109b792919061190160f01b81526002810192909252602282015260420190565b604051602081830303815290604052805190602001209050600181868660408181106109e5576109e5610dd0565b919091013560f81c90506109fd60206000898b610d88565b610a0691610db2565b610a14604060208a8c610d88565b610a1d91610db2565b6040805160008152602081018083529590955260ff909316928401929092526060830152608082015260a0016020604051602081039080840390855afa158015610a6b573d6000803e3d6000fd5b5050604051601f1901519350506001600160a01b038316610a9e5760405162461bcd60e51b815260040161021590610d42565b50509392505050565b600080546001600160a01b03841690610ad2906001600160801b03166001600160401b038516610d2b565b604051600081818185875af1925050503d8060008114610b0e576040519150601f19603f3d011682016040523d82523d6000602084013e610b13565b606091505b5050905080610b6e5760405162461bcd60e51b815260206004820152602160248201527f74686520726563697069656e74207265667573656420746865207061796d656e6044820152601d60fa1b6064820152608401610215565b505050565b80356001600160a01b0381168114610b8a57600080fd5b919050565b60008060408385031215610ba257600080fd5b82359150610bb260208401610b73565b90509250929050565b600080600060608486031215610bd057600080fd5b83359250610be060208501610b73565b9150610bee60408501610b73565b90509250925092565b80356001600160401b0381168114610b8a57600080fd5b600080600080600080600060c0888a031215610c2957600080fd5b87359650610c3960208901610b73565b9550610c4760408901610b73565b9450610c5560608901610bf7565b9350610c6360808901610bf7565b925060a08801356001600160401b03811115610c7e57600080fd5b8801601f81018a13610c8f57600080fd5b80356001600160401b03811115610ca557600080fd5b8a6020828401011115610cb757600080fd5b602082019350809250505092959891949750929550565b634e487b7160e01b600052601160045260246000fd5b6001600160401b038181168382160190811115610d0357610d03610cce565b92915050565b600082610d2657634e487b7160e01b600052601260045260246000fd5b500490565b8082028115828204841417610d0357610d03610cce565b6020808252600d908201526c626164207369676e617475726560981b604082015260600190565b6001600160401b038281168282160390811115610d0357610d03610cce565b60008085851115610d9857600080fd5b83861115610da557600080fd5b5050820193919092039150565b80356020831015610d0357600019602084900360031b1b1692915050565b634e487b7160e01b600052603260045260246000fd"
