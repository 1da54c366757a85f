package simulator

import (
	"net/netip"
	"slices"
	"strings"
)

func (w *world) readPublicIPs(req readRequest) (object, *apiError) {
	return listing[PublicIP]{
		key: "PublicIps", resources: w.PublicIPs, render: w.renderPublicIP,
		tags: func(ip *PublicIP) Tags { return ip.Tags },
		filters: map[string]filter[PublicIP]{
			"PublicIpIds":     by("eipalloc", func(ip *PublicIP) string { return ip.ID }),
			"PublicIps":       by("", func(ip *PublicIP) string { return ip.Address.String() }),
			"LinkPublicIpIds": by("eipassoc", func(ip *PublicIP) string { return ip.LinkID }),
			"VmIds":           by("i", func(ip *PublicIP) string { return ip.VMID }),
			"NicIds":          by("eni", func(ip *PublicIP) string { return ip.NICID }),
		},
	}.read(w, req)
}

func (w *world) renderPublicIP(ip *PublicIP) object {
	rendered := object{"PublicIpId": ip.ID, "PublicIp": ip.Address, "Tags": renderTags(ip.Tags)}
	heldLink := strings.Replace(ip.ID, "eipalloc", "eipassoc", 1)
	if ip.VMID != "" {
		return rendered.with("LinkPublicIpId", ip.LinkID, "VmId", ip.VMID, "NicId", ip.NICID,
			"NicAccountId", accountID, "PrivateIp", ip.PrivateIP.String())
	}
	if nat := w.natServiceWith(ip); nat != nil {
		return rendered.with("LinkPublicIpId", heldLink, "NatServiceId", nat.ID)
	}
	if w.loadBalancerWith(ip) != nil && !w.Behavior.HeldIPLooksFree {
		return rendered.with("LinkPublicIpId", heldLink)
	}
	return rendered
}

// held reports whether something other than a VM has an address.
func (w *world) held(ip *PublicIP) bool {
	return w.natServiceWith(ip) != nil || w.loadBalancerWith(ip) != nil
}

func (w *world) getPublicIPAt(address string) (*PublicIP, *apiError) {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return nil, invalid("%q is not an address", address)
	}
	if ip := w.publicIPAt(addr); ip != nil {
		return ip, nil
	}
	return nil, notFound(codeNoPublicIP)
}

type linkPublicIPRequest struct {
	common
	PublicIP, PublicIPID   string
	VMID, NICID, PrivateIP string
	AllowRelink            *bool
}

func (w *world) linkPublicIP(req linkPublicIPRequest) (object, *apiError) {
	if countSet(req.PublicIP != "", req.PublicIPID != "") != 1 || countSet(req.VMID != "", req.NICID != "") != 1 {
		return nil, invalid("give one of PublicIp and PublicIpId, and one of VmId and NicId")
	}
	vm, nic, err := w.getTarget(req.VMID, req.NICID)
	if err != nil {
		return nil, err
	}
	ip, err := get(w.PublicIPs, "eipalloc", req.PublicIPID)
	if req.PublicIP != "" {
		ip, err = w.getPublicIPAt(req.PublicIP)
	}
	if err != nil {
		return nil, err
	}
	private := nic.IPs[0]
	if req.PrivateIP != "" {
		if private, _ = netip.ParseAddr(req.PrivateIP); req.NICID == "" || !slices.Contains(nic.IPs, private) {
			return nil, invalid("PrivateIp needs the NicId of the NIC that has it")
		}
	}
	if w.Behavior.OneNICNeedsVMID && req.NICID != "" && len(vm.NICs) == 1 && private == vm.IP() {
		return nil, invalid("%s has one NIC: give VmId", vm.ID)
	}
	relink := vm.NetID == ""
	if req.AllowRelink != nil {
		relink = *req.AllowRelink
	}

	switch {
	case vm.NetID != "" && w.gatewayOf(vm.NetID) == nil:
		return nil, invalid("%s has no internet service", vm.NetID)
	case ip.PrivateIP == private:
		if w.Behavior.refuses(RepeatLinkPublicIP) {
			return nil, conflict(codeAssumedConflict)
		}
	case w.held(ip), ip.VMID != "" && !relink, w.publicIPOf(private) != nil && !w.Behavior.LinkReplacesPublicIP:
		return nil, conflict(codeAssumedConflict)
	default:
		w.link(ip, vm, nic, private)
	}
	return object{"LinkPublicIpId": ip.LinkID}, nil
}

type unlinkPublicIPRequest struct {
	common
	LinkPublicIPID, PublicIP string
}

func (w *world) unlinkPublicIP(req unlinkPublicIPRequest) (object, *apiError) {
	if countSet(req.LinkPublicIPID != "", req.PublicIP != "") != 1 {
		return nil, invalid("give one of LinkPublicIpId and PublicIp")
	}
	ip := where(w.PublicIPs, func(ip *PublicIP) bool { return ip.LinkID == req.LinkPublicIPID })
	if req.PublicIP != "" {
		var err *apiError
		if ip, err = w.getPublicIPAt(req.PublicIP); err != nil {
			return nil, err
		}
	}
	if ip == nil || ip.VMID == "" {
		return nil, notFound(codeNoPublicIPLink)
	}
	ip.unlink()
	return nil, nil
}
