package simulator

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

func (w *world) readVMs(req readRequest) (object, *apiError) {
	primary := func(vm *VM) (nic NIC) {
		if len(vm.NICs) > 0 {
			nic = vm.NICs[0]
		}
		return nic
	}
	return listing[VM]{
		key: "Vms", resources: w.VMs, render: w.renderVM,
		tags: func(vm *VM) Tags { return vm.Tags },
		filters: map[string]filter[VM]{
			"VmIds":            by("i", func(vm *VM) string { return vm.ID }),
			"NetIds":           by("vpc", func(vm *VM) string { return vm.NetID }),
			"SubnetIds":        by("subnet", func(vm *VM) string { return primary(vm).SubnetID }),
			"VmStateNames":     by("", func(vm *VM) string { return string(vm.State) }),
			"SecurityGroupIds": {"sg", func(vm *VM) []string { return primary(vm).GroupIDs }},
			"PrivateIps":       {"", func(vm *VM) []string { return each(primary(vm).IPs, netip.Addr.String) }},
			"NicNicIds": {
				"eni",
				func(vm *VM) []string { return each(vm.NICs, func(nic NIC) string { return nic.ID }) },
			},
		},
	}.read(w, req)
}

func (w *world) readNICs(req readRequest) (object, *apiError) {
	nics := cloneMap(w.SpareNICs)
	for _, vm := range w.VMs {
		for i := range vm.NICs {
			if vm.NetID != "" {
				nics[vm.NICs[i].ID] = &vm.NICs[i]
			}
		}
	}
	return listing[NIC]{
		key: "Nics", resources: nics,
		filters: map[string]filter[NIC]{
			"NicIds": by("eni", func(nic *NIC) string { return nic.ID }),
			"NetIds": by("vpc", func(nic *NIC) string { return w.netOf(nic.SubnetID) }),
		},
		render: func(nic *NIC) object {
			if vm, _ := w.nic(nic.ID); vm != nil {
				return w.renderNIC(vm, vm.deviceOf(nic))
			}
			return object{
				"NicId":     nic.ID,
				"NetId":     w.netOf(nic.SubnetID),
				"SubnetId":  nic.SubnetID,
				"AccountId": accountID,
				"State":     "available",
			}
		},
	}.read(w, req)
}

func (v *VM) deviceOf(nic *NIC) int {
	return slices.IndexFunc(v.NICs, func(n NIC) bool { return n.ID == nic.ID })
}

type updateVMRequest struct {
	common
	VMID                string
	IsSourceDestChecked *bool
	SecurityGroupIDs    []string
}

func (w *world) updateVM(req updateVMRequest) (object, *apiError) {
	vm, err := get(w.VMs, "i", req.VMID)
	switch {
	case err != nil:
		return nil, err
	case countSet(req.IsSourceDestChecked != nil, req.SecurityGroupIDs != nil) != 1:
		return nil, invalid("give exactly one attribute")
	case vm.State == VMTerminated:
		return nil, notFound(codeNoVM)
	case vm.State == VMPending:
		return nil, conflict("9039")
	case vm.NetID == "":
		return nil, invalid("the VM is not in a Net")
	case req.IsSourceDestChecked != nil:
		vm.SourceDestCheck = *req.IsSourceDestChecked
	default:
		if err := w.setGroups(&vm.NICs[0], req.SecurityGroupIDs); err != nil {
			return nil, err
		}
	}
	return object{"Vm": w.renderVM(vm)}, nil
}

type updateNICRequest struct {
	common
	NICID            string
	SecurityGroupIDs []string
}

func (w *world) updateNIC(req updateNICRequest) (object, *apiError) {
	vm, nic, err := w.getNIC(req.NICID)
	if err != nil {
		return nil, err
	}
	if err := w.setGroups(nic, req.SecurityGroupIDs); err != nil {
		return nil, err
	}
	device := vm.deviceOf(nic)
	rendered := w.renderNIC(vm, device).with("SubregionName", vm.Subregion)
	rendered["Tags"] = renderTags(nil)
	rendered["LinkNic"] = renderNICLink(nic, device).with("VmId", vm.ID, "VmAccountId", accountID)
	return object{"Nic": rendered}, nil
}

func (w *world) getNIC(id string) (*VM, *NIC, *apiError) {
	if err := checkID("eni", id); err != nil {
		return nil, nil, err
	}
	vm, nic := w.nic(id)
	if nic == nil {
		return nil, nil, notFound(codeNoNIC)
	}
	return vm, nic, nil
}

// getTarget finds the NIC that a request names, by its own id or by its VM's.
func (w *world) getTarget(vmID, nicID string) (*VM, *NIC, *apiError) {
	if nicID != "" {
		return w.getNIC(nicID)
	}
	vm, err := get(w.VMs, "i", vmID)
	switch {
	case err != nil:
		return nil, nil, err
	case vm.State == VMTerminated:
		return nil, nil, notFound(codeNoVM)
	case len(vm.NICs) != 1:
		return nil, nil, invalid("%s has several NICs: name one", vmID)
	}
	return vm, &vm.NICs[0], nil
}

func (w *world) setGroups(nic *NIC, groupIDs []string) *apiError {
	if len(groupIDs) == 0 {
		return invalid("SecurityGroupIds is empty")
	}
	if err := w.checkGroups(w.netOf(nic.SubnetID), groupIDs); err != nil {
		return err
	}
	nic.GroupIDs = slices.Compact(slices.Sorted(slices.Values(groupIDs)))
	return nil
}

// checkGroups refuses groups that cannot be attached to a NIC in a Net.
func (w *world) checkGroups(netID string, groupIDs []string) *apiError {
	for _, id := range groupIDs {
		group, err := get(w.Groups, "sg", id)
		if err != nil {
			return err
		}
		if group.NetID != netID {
			return invalid("%s is in another Net", id)
		}
	}
	if exceeds(len(groupIDs), w.Quotas.GroupsPerNIC) {
		return overQuota()
	}
	return nil
}

// renderVM includes fields that no controller reads, so that a reply is about
// as large as a real one.
func (w *world) renderVM(vm *VM) object {
	const created = "2024-01-01T00:00:00.000Z"
	suffix := strings.TrimPrefix(vm.ID, "i-")
	rendered := object{
		"VmId": vm.ID, "VmType": vm.Type, "State": vm.State, "StateReason": "",
		"Placement":    object{"SubregionName": vm.Subregion, "Tenancy": "default"},
		"Tags":         renderTags(vm.Tags),
		"Architecture": "x86_64", "BootMode": w.bootMode(), "BsuOptimized": false, "CreationDate": created,
		"DeletionProtection": false, "Hypervisor": "xen", "ImageId": "ami-0a000000", "KeypairName": "cluster",
		"LaunchNumber": 0, "NestedVirtualization": false, "Performance": "high", "ProductCodes": []string{"0001"},
		"ReservationId": "r-" + suffix, "RootDeviceName": "/dev/sda1", "RootDeviceType": "ebs",
		"TpmEnabled": false, "UserData": "", "VmInitiatedShutdownBehavior": "stop",
		"BlockDeviceMappings": []object{}, "ActionsOnNextBoot": object{"SecureBoot": "none"},
		"ShutdownBehaviorConfiguration": object{"GuestAction": "stop", "HostAction": "stop"},
	}
	if vm.State == VMTerminated {
		return rendered
	}

	rendered.with(
		"NetId",
		vm.NetID,
		"SubnetId",
		vm.NICs[0].SubnetID,
		"PrivateIp",
		vm.IP().String(),
		"PrivateDnsName",
		vm.PrivateDNSName,
	)
	rendered["IsSourceDestChecked"] = vm.SourceDestCheck
	rendered["SecurityGroups"] = w.renderGroupNames(vm.NICs[0].GroupIDs)
	rendered["BlockDeviceMappings"] = []object{
		{
			"DeviceName": "/dev/sda1",
			"Bsu": object{
				"DeleteOnVmDeletion": true,
				"LinkDate":           created,
				"State":              "attached",
				"VolumeId":           "vol-" + suffix,
			},
		},
	}
	if ip := w.publicIPOf(vm.IP()); ip != nil {
		rendered.with("PublicIp", ip.Address.String(), "PublicDnsName", w.publicDNSName(ip.Address))
	}
	if vm.NetID != "" {
		nics := make([]object, len(vm.NICs))
		for device := range vm.NICs {
			nics[device] = w.renderNIC(vm, device)
		}
		rendered["Nics"] = w.inAnyOrder(nics)
	}
	return rendered
}

func (w *world) renderNIC(vm *VM, device int) object {
	nic := &vm.NICs[device]
	withPublicIP := func(o object, private netip.Addr) object {
		if ip := w.publicIPOf(private); ip != nil {
			o["LinkPublicIp"] = object{
				"PublicIp":          ip.Address,
				"PublicDnsName":     w.publicDNSName(ip.Address),
				"PublicIpAccountId": accountID,
			}
		}
		return o
	}
	return withPublicIP(object{
		"NicId": nic.ID, "NetId": vm.NetID, "SubnetId": nic.SubnetID, "AccountId": accountID,
		"State": "in-use", "Description": "", "MacAddress": macAddress(nic.IPs[0]),
		"IsSourceDestChecked": vm.SourceDestCheck || device > 0,
		"PrivateDnsName":      w.privateDNSName(nic.IPs[0]),
		"SecurityGroups":      w.renderGroupNames(nic.GroupIDs),
		"LinkNic":             renderNICLink(nic, device),
		"PrivateIps": w.inAnyOrder(each(nic.IPs, func(ip netip.Addr) object {
			return withPublicIP(
				object{"PrivateIp": ip, "PrivateDnsName": w.privateDNSName(ip), "IsPrimary": ip == nic.IPs[0]},
				ip,
			)
		})),
	}, nic.IPs[0])
}

func renderNICLink(nic *NIC, device int) object {
	return object{
		"LinkNicId":    strings.Replace(nic.ID, "eni", "eni-attach", 1),
		"DeviceNumber": device, "DeleteOnVmDeletion": true, "State": "attached",
	}
}

func macAddress(ip netip.Addr) string {
	return net.HardwareAddr(append([]byte{0xaa, 0}, ip.AsSlice()...)).String()
}

func (w *world) renderGroupNames(groupIDs []string) []object {
	return w.inAnyOrder(each(groupIDs, func(id string) object {
		return object{"SecurityGroupId": id}.with("SecurityGroupName", w.groupName(id))
	}))
}

func (w *world) groupName(id string) string {
	if group := w.Groups[id]; group != nil {
		return group.Name
	}
	return ""
}

func (w *world) inAnyOrder(list []object) []object {
	if w.Behavior.ReversedLists {
		slices.Reverse(list)
	}
	return list
}

func (w *world) bootMode() string {
	if w.Behavior.NewEnumValues {
		return "uefi-preferred"
	}
	return "uefi"
}
