-- SPDX-License-Identifier: BSD-3-Clause
--
-- A Wireshark dissector for totemiba's frames, its SIDR private data, and the Totem messages of
-- corosync 1.4, 2.x and 3.x. docs/monitoring.md says how to use it, and docs/wire-format.md has the
-- layouts.

local totemiba = Proto("totemiba", "totemiba, corosync over RDMA")

local malformed = ProtoExpert.new("totemiba.malformed", "The frame does not hold what it announces",
	expert.group.MALFORMED, expert.severity.ERROR)
local unknown = ProtoExpert.new("totemiba.unknown", "The kind or the version is of a later release",
	expert.group.UNDECODED, expert.severity.WARN)
totemiba.experts = { malformed, unknown }

---------------------------------------------------------------------------------------------------
-- Reading. A layout is a list of parts. A part is a function that takes its bytes from a reader,
-- adds them to the reader's tree, and notes their value in the reader's `values`.

local Reader = {}
Reader.__index = Reader

-- Reads `tvb` from `at` up to `stop`.
function Reader.new(tvb, at, stop, tree)
	return setmetatable({ tvb = tvb, at = at, stop = stop, tree = tree, values = {} }, Reader)
end

function Reader:left()
	return self.stop - self.at
end

-- The bytes at `offset` from here, or nil if there are not so many.
function Reader:peek(offset, size)
	local start = self.at + offset
	return start + size <= self.stop and self.tvb(start, size) or nil
end

function Reader:starts_with(text, offset)
	local range = self:peek(offset or 0, #text)
	return range ~= nil and range:bytes():raw() == text
end

-- Ends the dissection, with this expert information. `dissect` catches it.
local function give_up(reason)
	error({ reason = reason })
end

function Reader:take(size)
	local range = self:peek(0, size) or give_up(malformed)
	self.at = self.at + size
	return range
end

function Reader:number(range)
	if range:len() == 8 then
		return self.little_endian and range:le_uint64() or range:uint64()
	end
	return self.little_endian and range:le_uint() or range:uint()
end

function Reader:read(layout)
	for _, part in ipairs(layout) do
		part(self)
	end
	return self.values
end

-- Runs `read` with a subtree and values of its own, and returns its result.
function Reader:within(label, read)
	local tree, values, start = self.tree, self.values, self.at
	self.tree, self.values = tree:add(self:take(0), label), {}
	local result = read(self)
	self.tree:set_len(self.at - start)
	self.tree, self.values = tree, values
	return result
end

local fields = {}

local function declare(type, name, ...)
	fields[#fields + 1] = ProtoField[type]("totemiba." .. name, ...)
	return fields[#fields]
end

local function number(size, name, label, names, display)
	local field = declare("uint" .. 8 * size, name, label, display or base.DEC, names)
	return function(r)
		local range = r:take(size)
		r.values[name] = r:number(range)
		return r.tree:add(field, range, r.values[name]), range
	end
end

local function queue_pair(name, label)
	return number(4, name, label, nil, base.HEX)
end

-- One byte. `bits` has each bit's name and label, from the lowest up.
local function flags(name, label, bits)
	local byte, bit_fields = number(1, name, label, nil, base.HEX), {}
	for index, bit in ipairs(bits) do
		local mask = math.floor(2 ^ (index - 1))
		bit_fields[index] = declare("bool", name .. "." .. bit[1], bit[2], 8, nil, mask)
	end
	return function(r)
		local item, range = byte(r)
		local rest, set = range:uint(), {}
		for index, field in ipairs(bit_fields) do
			item:add(field, range)
			set[#set + 1] = rest % 2 == 1 and bits[index][1] or nil
			rest = math.floor(rest / 2)
		end
		r.values[name] = " (" .. (#set > 0 and table.concat(set, ", ") or "no flags") .. ")"
	end
end

local function paths(name, label)
	return flags(name, label, { { "path0", "Path 0" }, { "path1", "Path 1" } })
end

-- `size` may be a function of the reader.
local function bytes(size, name, label)
	local field = declare("bytes", name, label)
	return function(r)
		local count = type(size) == "function" and size(r) or size
		if count > 0 then
			r.tree:add(field, r:take(count))
		end
	end
end

local function skip(size)
	return function(r)
		r:take(size)
	end
end

-- Returns a function that adds 4 bytes as the field `name`, or 16 as the field `name`6.
local function either_address(name, label)
	local ipv4, ipv6 = declare("ipv4", name, label), declare("ipv6", name .. "6", label)
	return function(r, range)
		r.tree:add(range:len() == 4 and ipv4 or ipv6, range)
		r.values[name] = tostring(range:len() == 4 and range:ipv4() or range:ipv6())
	end
end

local IPV4_MAPPED = string.rep("\0", 10) .. "\255\255"
local NO_ADDRESS = string.rep("\0", 16)

local function address(name, label)
	local add = either_address(name, label)
	return function(r)
		local is_ipv4, is_none = r:starts_with(IPV4_MAPPED), r:starts_with(NO_ADDRESS)
		local range = r:take(16)
		if not is_none then
			add(r, is_ipv4 and range:range(12) or range)
		end
	end
end

-- As in totemiba's log, a key looks like an IPv4 address even if it is a hash.
local function node_key(name, label)
	local field = declare("ipv4", name, label)
	return function(r)
		local range = r:take(4)
		r.tree:add(field, range)
		r.values[name] = tostring(range:ipv4())
	end
end

-- `part`, as often as the value `count` says. The frame's end bounds a false count.
local function times(count, part)
	return function(r)
		for _ = 1, r.values[count] do
			part(r)
		end
	end
end

-- `part`, for as long as `size` bytes are left.
local function to_the_end(size, part)
	return function(r)
		while r:left() >= size do
			part(r)
		end
	end
end

local function if_present(part)
	return function(r)
		if r:left() > 0 then
			part(r)
		end
	end
end

local function group(label, layout)
	return function(r)
		r:within(label, function()
			r:read(layout)
		end)
	end
end

-- Fills each {name} in `template` with that value.
local function describe(template, values)
	return (template:gsub("{(.-)}", function(name)
		return tostring(values[name] or "")
	end))
end

local padding = bytes(Reader.left, "padding", "Padding")
local content = bytes(Reader.left, "content", "Content")

---------------------------------------------------------------------------------------------------
-- Totem's messages, in their sender's byte order. The reader's `major` is corosync's version.

local AF_INET, AF_INET6 = 2, 10
local ENCAPSULATED = 1

-- Before corosync 3, a node id is followed by a family and an address.
local function totem_address(name, label)
	local add = either_address(name .. "_address", label .. "'s address")
	return function(r)
		local family, range = r:number(r:take(2)), r:take(16)
		if family == AF_INET or family == AF_INET6 then
			add(r, family == AF_INET and range:range(0, 4) or range)
		end
	end
end

local function node(name, label)
	local id, ring_address = number(4, name, label), totem_address(name, label)
	return function(r)
		-- corosync 2 starts with the count of the addresses, but always sends two.
		r:take(r.major == 2 and 1 or 0)
		id(r)
		if r.major ~= 3 then
			r:read({ ring_address, skip(4), ring_address })
		end
	end
end

local function ring_id(name, label)
	local representative = number(4, name .. ".rep", label .. "'s representative")
	local its_address = totem_address(name .. ".rep", label .. "'s representative")
	local seq = number(8, name .. ".seq", label .. "'s number")
	return function(r)
		r:read(r.major == 3 and { representative, seq } or { representative, its_address, seq })
	end
end

local origin = node("totem.origin", "Origin")
local ring = ring_id("totem.ring", "Ring")
local seq = number(4, "totem.seq", "Sequence number")
local token_seq = number(4, "totem.token_seq", "Token number")
local retransmitting = number(4, "totem.retransmitting", "Retransmit flag")

local packed_length = number(2, "totem.packed.length", "Length")
local packed_message = declare("bytes", "totem.packed.message", "Packed message")
local PACKING = {
	number(2, "totem.packed.version", "Packing version"),
	number(2, "totem.packed.type", "Packing type"),
	number(1, "totem.packed.fragmented", "The last message goes on, as piece"),
	number(1, "totem.packed.continuation", "The first message continues piece"),
	number(2, "totem.packed.count", "Packed messages"),
}

local function packed_messages(r)
	local lengths = {}
	for index = 1, r:read(PACKING)["totem.packed.count"] do
		packed_length(r)
		lengths[index] = r.values["totem.packed.length"]
	end
	for _, length in ipairs(lengths) do
		r.tree:add(packed_message, r:take(length))
	end
end

local totem_message

-- Recovery wraps a message of the old ring, once, in the byte order of the node that first sent it.
local function data(r)
	if r.values["totem.encapsulation"] ~= ENCAPSULATED then
		return packed_messages(r)
	end
	if r.is_wrapped then
		give_up(malformed)
	end
	r.is_wrapped = true
	r.values.wrapped = ", recovering " .. (totem_message(r) or content(r) or "other content")
end

-- `family` is where 1.4 has its first address family, and `node_family` where it has a node's.
local MESSAGES = {
	[0] = {
		name = "Token",
		summary = " from node {totem.sender}, seq {totem.seq}, aru {totem.aru}, {totem.requests} requests",
		family = 28,
		seq,
		token_seq,
		number(4, "totem.aru", "All received up to"),
		number(4, "totem.aru_node", "The node that holds it back"),
		ring,
		number(4, "totem.backlog", "Backlog"),
		number(4, "totem.fcc", "Messages sent in the last rotation"),
		retransmitting,
		number(4, "totem.requests", "Retransmit requests"),
		times("totem.requests", group("Retransmit request", {
			ring_id("totem.request.ring", "Ring"),
			number(4, "totem.request.seq", "Sequence number"),
		})),
	},
	{
		name = "Data",
		summary = " from node {totem.origin}, seq {totem.seq}{wrapped}",
		node_family = 12,
		origin,
		seq,
		number(4, "totem.origin_seq", "The origin's own number"),
		ring,
		number(4, "totem.node", "Node"),
		number(4, "totem.guarantee", "Guarantee"),
		data,
	},
	{
		name = "Merge detect",
		summary = " from node {totem.origin}, ring {totem.ring.seq}",
		node_family = 12,
		origin,
		ring,
	},
	{
		name = "Join",
		summary = " from node {totem.origin}, {totem.known_count} known, {totem.failed_count} failed",
		node_family = 12,
		origin,
		number(4, "totem.known_count", "Known nodes"),
		number(4, "totem.failed_count", "Failed nodes"),
		number(8, "totem.join_ring_seq", "Ring's number"),
		times("totem.known_count", node("totem.known", "Known node")),
		times("totem.failed_count", node("totem.failed", "Failed node")),
	},
	{
		name = "Commit token",
		summary = " for ring {totem.ring.seq}, {totem.visited} of {totem.member_count} visited",
		family = 16,
		node_family = 58,
		token_seq,
		ring,
		retransmitting,
		number(4, "totem.visited", "Members visited"),
		number(4, "totem.member_count", "Members"),
		times("totem.member_count", node("totem.member", "Member")),
		times("totem.member_count", group("A member's old ring", {
			ring_id("totem.old.ring", "Ring"),
			number(4, "totem.old.aru", "All received up to"),
			number(4, "totem.old.delivered", "Highest delivered"),
			number(4, "totem.old.received", "Received flag"),
		})),
	},
	{ name = "Hold cancel", summary = " from node {totem.sender}", family = 12, ring },
}

-- The redundant ring's tests have the ring's number where the other messages name their sender.
local RING_TEST_BYTES = 12
local ring_number = number(4, "totem.ring_number", "Redundant ring")
local activator = number(4, "totem.activator", "Activating node")
for type, name in pairs({ [6] = "Ring test", [7] = "Ring activation" }) do
	MESSAGES[type] = { name = name, summary = " of ring {totem.ring_number}", ring_number, activator }
	MESSAGES[type].is_ring_test = true
end

local function names_of(kinds)
	local names = {}
	for code, kind in pairs(kinds) do
		names[code] = kind.name
	end
	return names
end

local major = declare("uint8", "totem.corosync", "corosync's major version", base.DEC)
local little_endian = declare("bool", "totem.little_endian", "Little-endian")
local marker = number(2, "totem.marker", "Marker", nil, base.HEX)
local message_type = number(1, "totem.type", "Type", names_of(MESSAGES))
local encapsulation = number(1, "totem.encapsulation", "Encapsulation",
	{ [0] = "Not data", "Wrapped by recovery", "Not wrapped" })
local sender = number(4, "totem.sender", "Sender")
local HEADER = {
	marker,
	number(1, "totem.version", "Version"),
	message_type,
	encapsulation,
	sender,
	number(4, "totem.target", "Target"),
}
local OLD_HEADER = { message_type, encapsulation, marker, sender }
local RING_TEST_HEADER = { message_type, encapsulation, marker }

local function has_family(r, offset)
	local range = offset and r:peek(offset, 2)
	return range and (r:number(range) == AF_INET or r:number(range) == AF_INET6)
end

-- Returns the layouts of the Totem message at the reader, if there is one, and sets the reader's
-- byte order and version. 1.4 and 2.x differ only in their nodes, and their marker is weak evidence,
-- so an address family must be in its place too.
local function recognise_totem(r)
	local start = r:peek(0, 4)
	if not start then
		return nil
	end
	if r:starts_with("\112\192\3") or r:starts_with("\192\112\3") then
		local message = MESSAGES[start:range(3, 1):uint()]
		r.little_endian, r.major = r:starts_with("\112"), 3
		return message and not message.is_ring_test and message or nil, HEADER
	end
	local message = MESSAGES[start:range(0, 1):uint()]
	r.little_endian, r.major = r:starts_with("\34\255", 2), nil
	if not message or not (r.little_endian or r:starts_with("\255\34", 2)) then
		return nil
	end
	if message.is_ring_test then
		return r:left() == RING_TEST_BYTES and message or nil, RING_TEST_HEADER
	end
	if message.node_family then
		r.major = has_family(r, message.node_family) and 1
			or has_family(r, message.node_family + 1) and 2
			or nil
	end
	return (r.major or has_family(r, message.family)) and message or nil, OLD_HEADER
end

-- Returns the message's summary, or nil if there is no message.
function totem_message(r)
	local message, header = recognise_totem(r)
	return message and r:within("Totem: " .. message.name, function()
		r.name = r.name or message.name
		if r.major then
			r.tree:add(major, r:take(0), r.major):set_generated()
		end
		r.tree:add(little_endian, r:take(0), r.little_endian):set_generated()
		r:read(header)
		return message.name .. describe(message.summary, r:read(message))
	end)
end

---------------------------------------------------------------------------------------------------
-- Reassembly

local source_qp = Field.new("infiniband.deth.srcqp")

local fragment_frame = declare("framenum", "fragment.frame", "Fragment in frame")
local reassembled_in = declare("framenum", "fragment.reassembled_in", "Reassembled in frame")

-- The messages that still lack pieces, and the message of each frame that holds a fragment.
local incomplete, message_in_frame

function totemiba.init()
	incomplete, message_in_frame = {}, {}
end

-- A multicast and its unicast copies have the same number, so the destination is a part of the key.
local function note_fragment(pinfo, values, piece)
	local key = table.concat({
		tostring(pinfo.src), source_qp().value, tostring(pinfo.dst), pinfo.dst_port,
		values["fragment.number"], values["fragment.length"], values["fragment.count"],
	}, " ")
	local message = incomplete[key] or { pieces = {}, frames = {} }
	incomplete[key], message_in_frame[pinfo.number] = message, message

	local index = values["fragment.index"] + 1
	if not message.pieces[index] then
		message.pieces[index] = piece
		table.insert(message.frames, pinfo.number)
	end
	if #message.frames == values["fragment.count"] then
		message.bytes, message.last_frame = table.concat(message.pieces), pinfo.number
		message.pieces, incomplete[key] = nil, nil
	end
end

local any_frame

local function reassemble(r)
	local values, pinfo = r.values, r.pinfo
	local index, count, length =
		values["fragment.index"], values["fragment.count"], values["fragment.length"]
	local share = math.ceil(length / math.max(count, 1))
	local size = r:left()
	if r.is_reassembled or index >= count or size ~= math.min(share, length - index * share) then
		give_up(malformed)
	end
	values.ordinal = index + 1
	local piece = r:peek(0, size)
	content(r)
	-- `pinfo.visited` would not do: the first pass of `tshark -2` may offer no fields to read.
	if size > 0 and not message_in_frame[pinfo.number] then
		note_fragment(pinfo, values, piece:bytes():raw())
	end

	local message = message_in_frame[pinfo.number] or {}
	if message.last_frame == pinfo.number then
		for _, frame in ipairs(message.frames) do
			r.tree:add(fragment_frame, frame):set_generated()
		end
		local tvb = ByteArray.new(message.bytes, true):tvb("Reassembled message")
		local whole = Reader.new(tvb, 0, length, r.tree:add(tvb(), "Reassembled message"))
		whole.is_reassembled = true
		values.inside = ": " .. any_frame(whole)
	elseif message.last_frame then
		r.tree:add(reassembled_in, message.last_frame):set_generated()
	end
end

---------------------------------------------------------------------------------------------------
-- totemiba's own frames

local VERSION = 1
local HEARTBEAT = 0x48
local TAG_BYTES = 16

local port = number(2, "port", "mcastport")
local path = number(1, "path", "Path")
local round = number(4, "round", "Round")
local from = address("sender", "Sender")
local to = address("recipient", "Recipient")
local relay = address("relay", "Relay")
local alternate = address("alternate", "Sender on path 1")
local data_qp = queue_pair("data_qp", "Data queue pair")

local own_frame

-- What a tunnel or a relay carries. A relay's own kind is left out, so that nothing nests for ever.
local function carried(r)
	local is_heartbeat = r:starts_with(string.char(HEARTBEAT))
	local summary = is_heartbeat and own_frame(r) or totem_message(r) or content(r)
	r.values.inside = summary and ": " .. summary
end

local bundled_length = number(2, "bundle.length", "Message's length")

-- A bundle's messages, and then its token. Each has a reader of its own, for its end and byte order.
local function bundled(r)
	local token_length, summaries = r.values["bundle.token_length"], {}
	local function message(length)
		local start = r:take(length):offset()
		local part = Reader.new(r.tvb, start, start + length, r.tree)
		summaries[#summaries + 1] = totem_message(part) or "other content"
		padding(part)
	end
	while r:left() > token_length do
		bundled_length(r)
		message(r.values["bundle.length"])
	end
	if token_length > 0 then
		message(token_length)
	end
	r.values.inside = ": " .. table.concat(summaries, "; ")
end

local KINDS = {
	[0x40] = { name = "Beacon", summary = "", skip(10), if_present(from), padding },
	[0x41] = { name = "Question", summary = "", skip(10) },
	[0x42] = {
		name = "Answer",
		summary = " {answer}",
		number(1, "answer", "Receives a third node's multicast", { [0] = "No", "Yes" }),
		skip(9),
	},
	[0x43] = {
		name = "Probe",
		summary = " from {probe.node} on path {path}, round {round}",
		path,
		paths("probe.usable", "Usable paths"),
		round,
		node_key("probe.node", "Sender's key"),
		alternate,
		to_the_end(6, group("Report", {
			node_key("probe.peer", "Peer's key"),
			paths("probe.multicast", "Its multicast arrives on"),
			paths("probe.unicast", "Its unicast arrives on"),
		})),
	},
	[0x44] = {
		name = "Tunnel",
		summary = " to {tunnel.target}{inside}",
		node_key("tunnel.target", "Target's key"),
		skip(6),
		carried,
	},
	[0x45] = {
		name = "Fragment",
		summary = " {ordinal} of {fragment.count}, message {fragment.number}{inside}",
		number(1, "fragment.index", "Index"),
		number(1, "fragment.count", "Count"),
		number(4, "fragment.number", "Message number"),
		number(4, "fragment.length", "Message length"),
		reassemble,
	},
	[0x46] = {
		name = "Sealed",
		summary = ", counter {sealed.counter}",
		number(1, "sealed.stream", "Stream", { [0] = "Multicast", "Unicast" }),
		path,
		bytes(16, "sealed.session", "Session"),
		number(8, "sealed.counter", "Counter"),
		bytes(function(r)
			return r:left() - TAG_BYTES
		end, "sealed.content", "Encrypted content"),
		bytes(TAG_BYTES, "sealed.tag", "Tag"),
	},
	[0x47] = {
		name = "Hello",
		summary = " from {sender}",
		skip(2),
		number(8, "hello.counter", "Next unicast counter"),
		from,
		to_the_end(32, group("Note", {
			bytes(16, "hello.session", "Session"),
			number(8, "hello.challenge", "Challenge"),
			number(8, "hello.echo", "Echo"),
		})),
	},
	[HEARTBEAT] = {
		name = "Heartbeat",
		summary = " from {sender} to {recipient}, round {round}{heartbeat.flags}",
		flags("heartbeat.flags", "Flags", {
			{ "ask", "Asks for a reply" },
			{ "reply", "Is a reply" },
			{ "test", "The round tests every route" },
			{ "leaving", "The sender is shutting down" },
			{ "judged", "The sizes also show what does not arrive" },
			{ "multicast_only", "The sender has iba_multicast: yes" },
			{ "older_node", "The sender has an older node around" },
			{ "ready", "The sender runs beside knet, and reaches every member" },
		}),
		path,
		from,
		to,
		alternate,
		round,
		number(4, "heartbeat.round_heard", "Recipient's round last heard"),
		number(4, "heartbeat.stamp", "Time stamp in microseconds"),
		data_qp,
		number(2, "heartbeat.mtu0", "MTU on path 0"),
		number(2, "heartbeat.mtu1", "MTU on path 1"),
		number(2, "heartbeat.unicast0", "Largest unicast heard on path 0"),
		number(2, "heartbeat.multicast0", "Largest multicast heard on path 0"),
		number(2, "heartbeat.unicast1", "Largest unicast heard on path 1"),
		number(2, "heartbeat.multicast1", "Largest multicast heard on path 1"),
		paths("heartbeat.beacons", "Paths with a beacon"),
		number(1, "heartbeat.peer_count", "Peers that answer"),
		number(1, "heartbeat.asked_on", "Path of the answered heartbeat"),
		flags("heartbeat.features", "Features", { { "bundles", "Knows bundles" } }),
		address("heartbeat.asked_through", "Relay of the answered heartbeat"),
		times("heartbeat.peer_count", node_key("heartbeat.peer", "Peer's key")),
		padding,
	},
	[0x49] = {
		name = "Relayed",
		summary = " from {sender} through {relay} to {recipient}{inside}",
		flags("relayed.flags", "Flags", { { "token", "Holds a token" }, { "second_leg", "Second leg" } }),
		skip(1),
		from,
		relay,
		to,
		carried,
	},
	[0x4A] = {
		name = "Bundle",
		summary = "{inside}",
		number(2, "bundle.token_length", "Token's length"),
		node_key("bundle.target", "Target's key"),
		bundled,
	},
}

local OWN_HEADER = {
	number(1, "kind", "Kind", names_of(KINDS), base.HEX),
	number(1, "version", "Version"),
	skip(2),
	port,
}

local function is_own_frame(r)
	local kind = r:starts_with("\27\167", 2) and r:peek(0, 1):uint()
	return kind and kind >= 0x40 and kind <= 0x6F
end

-- Returns the frame's summary, or nil if there is no frame.
function own_frame(r)
	if not is_own_frame(r) then
		return nil
	end
	local kind = r:peek(1, 1):uint() == VERSION and KINDS[r:peek(0, 1):uint()]
	return r:within(kind and kind.name or "Unknown frame", function()
		r.name = r.name or kind and kind.name
		r:read(OWN_HEADER)
		if not kind then
			give_up(unknown)
		end
		return kind.name .. describe(kind.summary, r:read(kind))
	end)
end

function any_frame(r)
	local summary = own_frame(r) or totem_message(r)
	if summary then
		-- Old releases pad what they retransmit.
		padding(r)
	end
	return summary or content(r) or "other content"
end

---------------------------------------------------------------------------------------------------
-- `totemiba-ctl ping`, and the private data of SIDR

local PING_MARKER = "ibaping\1"
local PING = {
	name = "Ping",
	summary = " from {sender}, seq {ping.seq}",
	skip(#PING_MARKER),
	number(1, "ping.kind", "Kind", { [0] = "Hello", "Query", "Unicast answer", "Multicast answer" }),
	from,
	number(8, "ping.session", "Session", nil, base.HEX),
	number(4, "ping.seq", "Sequence number"),
	number(4, "ping.next", "Milliseconds to the next query"),
	padding,
}

local mtu = number(2, "sidr.mtu", "MTU")
local PING_GREETING = { summary = " of ping, MTU {sidr.mtu}", skip(#PING_MARKER), mtu }
local GREETING = {
	summary = ", MTU {sidr.mtu}",
	skip(4),
	number(1, "sidr.version", "Version"),
	number(1, "sidr.protection", "Protection", { [0] = "off", "accept", "send", "require" }),
	mtu,
	flags("sidr.features", "Features", { { "heartbeats", "Knows heartbeats, relays and copies" } }),
	skip(3),
	data_qp,
	from,
}

-- By the attribute of the connection manager: the offsets in a management datagram's data. A
-- request's private data begins with 36 bytes of rdma_cm's own.
local SIDR = {
	[0x17] = { name = "SIDR request", port = 14, private_data = 16 + 36 },
	[0x18] = { name = "SIDR reply", port = 18, private_data = 96 },
}
local CONNECTION_MANAGER = 7

---------------------------------------------------------------------------------------------------
-- Wireshark's entries

totemiba.fields = fields

-- Shows what `read` finds, and the summary that it returns.
local function dissect(r, pinfo, tree, read)
	local item = tree:add(totemiba, r.tvb(r.at, r:left()))
	r.tree, r.pinfo = item, pinfo
	local is_whole, result = pcall(read, r)
	if not is_whole then
		-- Anything but `give_up` is a fault of this script, which Wireshark must show.
		item:add_proto_expert_info(type(result) == "table" and result.reason or error(result, 0))
		result = (r.name or "Frame") .. (result.reason == malformed and " [malformed]" or " [unknown]")
	end
	pinfo.cols.protocol = "totemiba"
	pinfo.cols.info = result
end

-- The key of rdma_cm's UDP port space. IPoIB has another, and connections have none.
local RDMA_UDP_QKEY = 0x01234567
local q_key = Field.new("infiniband.deth.q_key")
local pad_count = Field.new("infiniband.bth.padcnt")

local function ping(r)
	r.name = PING.name
	return PING.name .. describe(PING.summary, r:read(PING))
end

totemiba:register_heuristic("infiniband.payload", function(tvb, pinfo, tree)
	if not q_key() or q_key().range:uint() ~= RDMA_UDP_QKEY then
		return false
	end
	-- Wireshark passes on the bytes that fill the packet's last word.
	local r = Reader.new(tvb, 0, tvb:len() - pad_count().value)
	local read = r:starts_with(PING_MARKER) and ping
		or (is_own_frame(r) or recognise_totem(r)) and any_frame
	if read then
		r.little_endian = false
		dissect(r, pinfo, tree, read)
	end
	return read and true or false
end)

local mad_class = Field.new("infiniband.mad.mgmtclass")
local mad_attribute = Field.new("infiniband.mad.attributeid")
local mad_data = Field.new("infiniband.mad.data")

-- Wireshark offers SIDR's private data to no other dissector, so this one runs after it.
function totemiba.dissector(_, pinfo, tree)
	local sidr = mad_data() and mad_class().value == CONNECTION_MANAGER and SIDR[mad_attribute().value]
	if not sidr then
		return 0
	end
	local tvb = mad_data().range:tvb()
	local r = Reader.new(tvb, sidr.private_data, tvb:len())
	local layout = r:starts_with("TIBA") and GREETING or r:starts_with(PING_MARKER) and PING_GREETING
	if not layout then
		return 0
	end
	dissect(r, pinfo, tree, function()
		port(Reader.new(tvb, sidr.port, r.stop, r.tree))
		return sidr.name .. describe(layout.summary, r:read(layout))
	end)
	return r.at
end

register_postdissector(totemiba)
