package simulator

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// A slice is a /15 of 127.0.0.0/8. The first and the last are never used, as
// they hold 127.0.0.1 and the broadcast address.
const (
	firstSlice = 1
	lastSlice  = 126
)

// Ranges are the addresses of one cloud. No two of them overlap.
type Ranges struct {
	// Net is the range of every Net. Subnets never overlap, even across Nets.
	Net netip.Prefix
	// Public has the public IPs.
	Public netip.Prefix
	// NoNet has the private addresses of what is outside any Net.
	NoNet netip.Prefix
	// Clients stands for the rest of the internet.
	Clients netip.Prefix
	// Pods is free for use as a cluster CIDR.
	Pods netip.Prefix
}

func rangesOf(slice int) Ranges {
	if slice == hostSlice {
		return hostRanges
	}
	prefix := func(second, third, bits int) netip.Prefix {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{127, byte(second), byte(third), 0}), bits)
	}
	return Ranges{
		Net:     prefix(2*slice, 0, 17),
		Public:  prefix(2*slice, 128, 19),
		NoNet:   prefix(2*slice, 160, 19),
		Clients: prefix(2*slice, 192, 18),
		Pods:    prefix(2*slice+1, 0, 16),
	}
}

// Ranges returns the cloud's addresses. [Cloud.Listen] changes them.
func (c *Cloud) Ranges() Ranges { return rangesOf(int(c.slice.Load())) }

// ClientRange returns one of 64 distinct /24 ranges of clients.
func (r Ranges) ClientRange(n int) netip.Prefix {
	return netip.PrefixFrom(nth(r.Clients, n<<8), 24)
}

// Client returns an address in ClientRange(n).
func (r Ranges) Client(n int) netip.Addr { return nth(r.ClientRange(n), 10) }

// PodRange returns one of 256 distinct /24 ranges of pods.
func (r Ranges) PodRange(n int) netip.Prefix {
	return netip.PrefixFrom(nth(r.Pods, n<<8), 24)
}

func size(p netip.Prefix) int { return 1 << (32 - p.Bits()) }

func nth(p netip.Prefix, n int) netip.Addr {
	if n < 0 || n >= size(p) {
		panic(fmt.Sprintf("simulator: %s has no address number %d", p, n))
	}
	octets := p.Addr().As4()
	binary.BigEndian.PutUint32(octets[:], binary.BigEndian.Uint32(octets[:])+uint32(n))
	return netip.AddrFrom4(octets)
}

// allocator hands out ids and addresses, and never the same one twice.
type allocator struct {
	ranges Ranges
	serial int
	// carved is how many addresses of the Net range subnets have taken.
	carved int
	used   map[netip.Prefix]int
}

func newAllocator(slice int) *allocator {
	return &allocator{ranges: rangesOf(slice), used: map[netip.Prefix]int{}}
}

func (a *allocator) next() int {
	a.serial++
	return a.serial
}

func (a *allocator) id(prefix string) string {
	return fmt.Sprintf("%s-%08x", prefix, 0x0a000000+a.next())
}

func (a *allocator) address(in netip.Prefix) netip.Addr {
	const reserved = 4
	a.used[in]++
	return nth(in, reserved+a.used[in]-1)
}

func (a *allocator) subnet(bits int) netip.Prefix {
	length := 1 << (32 - bits)
	start := (a.carved + length - 1) / length * length
	a.carved = start + length
	return netip.PrefixFrom(nth(a.ranges.Net, start), bits)
}
