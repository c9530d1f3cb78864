<cib validate-with="pacemaker-3.9" admin_epoch="0" epoch="1" num_updates="0">
  <configuration>
    <crm_config>
      <cluster_property_set id="cib-bootstrap-options">
        <nvpair id="no-fencing" name="stonith-enabled" value="false"/>
        <nvpair id="prompt-election" name="dc-deadtime" value="5s"/>
      </cluster_property_set>
    </crm_config>
    <nodes/>
    <resources>
      <primitive id="witness" class="ocf" provider="lab" type="witness">
        <meta_attributes id="witness-meta">
          <nvpair id="stays" name="resource-stickiness" value="100"/>
        </meta_attributes>
        <operations>
          <op id="witness-monitor" name="monitor" interval="5s" timeout="60s"/>
        </operations>
      </primitive>
    </resources>
    <constraints/>
  </configuration>
  <status/>
</cib>
