// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// One-way payment channels in the chain's native coin. There is no owner and no upgrade.
///
/// A channel is named by a payer, a payee and `pair`, a hash of the model and the two peer IDs.
/// Amounts are in credits of `unit` wei, and are totals over the channel's whole life.
contract Channels {
    struct Channel {
        uint64 funded; // deposited, less withdrawn: the highest total that can be paid
        uint64 paid;
        uint64 unlockAt; // when a withdrawal may finish; zero if none has started
    }

    bytes32 private constant DOMAIN_TYPE =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");
    bytes32 private constant RECEIPT_TYPE =
        keccak256("Receipt(bytes32 pair,address payer,address payee,address payout,uint64 amount,uint64 tokens)");
    uint256 private constant HALF_CURVE_ORDER = 0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0;

    // Not `immutable`: every deployment then has the same code, which peers compare with their own copy.
    uint128 public unit;
    uint32 public delay;

    mapping(bytes32 => Channel) private channels;

    event Deposited(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 amount);
    event Redeemed(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 amount);
    event WithdrawalStarted(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 unlockAt);
    event Withdrawn(bytes32 indexed pair, address indexed payer, address indexed payee, uint64 amount);

    constructor(uint128 weiPerCredit, uint32 delaySeconds) {
        require(weiPerCredit > 0 && delaySeconds > 0, "unit and delay must be above zero");
        unit = weiPerCredit;
        delay = delaySeconds;
    }

    function channel(bytes32 pair, address payer, address payee)
        external
        view
        returns (uint64 funded, uint64 paid, uint64 unlockAt)
    {
        Channel storage c = find(pair, payer, payee);
        return (c.funded, c.paid, c.unlockAt);
    }

    /// Anyone may fund a channel, so a wallet's key need not be on the payer's machine.
    function deposit(bytes32 pair, address payer, address payee) external payable {
        uint256 amount = msg.value / unit;
        require(amount > 0 && amount * unit == msg.value, "not a whole number of credits");
        require(amount <= type(uint64).max, "deposit too large");
        find(pair, payer, payee).funded += uint64(amount);
        emit Deposited(pair, payer, payee, uint64(amount));
    }

    /// Pays a receipt's total less what was already paid, as far as the deposit goes.
    /// Only the payee may call: otherwise a payer could sign a receipt to itself and skip the delay.
    function redeem(bytes32 pair, address payer, address payout, uint64 amount, uint64 tokens, bytes calldata signature)
        external
    {
        require(payout != address(0), "no payout address");
        bytes32 receipt = keccak256(abi.encode(RECEIPT_TYPE, pair, payer, msg.sender, payout, amount, tokens));
        require(signer(receipt, signature) == payer, "bad signature");

        Channel storage c = find(pair, payer, msg.sender);
        uint64 total = amount < c.funded ? amount : c.funded;
        require(total > c.paid, "nothing to pay");
        uint64 payment = total - c.paid;
        c.paid = total;
        emit Redeemed(pair, payer, msg.sender, payment);
        send(payout, payment);
    }

    /// Gives the payee `delay` seconds to redeem.
    function startWithdrawal(bytes32 pair, address payee) external {
        Channel storage c = find(pair, msg.sender, payee);
        require(c.unlockAt == 0, "withdrawal already started");
        c.unlockAt = uint64(block.timestamp) + delay;
        emit WithdrawalStarted(pair, msg.sender, payee, c.unlockAt);
    }

    /// Takes out all that is left. `paid` is kept, so the channel can be funded again and old receipts stay spent.
    function withdraw(bytes32 pair, address payee, address to) external {
        Channel storage c = find(pair, msg.sender, payee);
        require(c.unlockAt != 0 && block.timestamp >= c.unlockAt, "deposit is locked");
        require(to != address(0), "no payout address");
        uint64 left = c.funded - c.paid;
        c.funded = c.paid;
        c.unlockAt = 0;
        emit Withdrawn(pair, msg.sender, payee, left);
        send(to, left);
    }

    function find(bytes32 pair, address payer, address payee) private view returns (Channel storage) {
        return channels[keccak256(abi.encode(pair, payer, payee))];
    }

    function signer(bytes32 structHash, bytes calldata signature) private view returns (address who) {
        require(signature.length == 65 && uint256(bytes32(signature[32:64])) <= HALF_CURVE_ORDER, "bad signature");
        bytes32 domain =
            keccak256(abi.encode(DOMAIN_TYPE, keccak256("Gimbal"), keccak256("1"), block.chainid, address(this)));
        bytes32 digest = keccak256(abi.encodePacked("\x19\x01", domain, structHash));
        who = ecrecover(digest, uint8(signature[64]), bytes32(signature[:32]), bytes32(signature[32:64]));
        require(who != address(0), "bad signature");
    }

    // Callers change their state first, so a recipient that calls back finds nothing more to take.
    function send(address to, uint64 credits) private {
        (bool ok,) = to.call{value: uint256(credits) * unit}("");
        require(ok, "the recipient refused the payment");
    }
}
