<?xml version="1.0" encoding="UTF-8"?>
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.08">
<BkToCstmrStmt>
<GrpHdr><MsgId>M-0302</MsgId><CreDtTm>2026-03-03T05:00:00</CreDtTm></GrpHdr>
<Stmt>
  <Id>S-0302</Id>
  <Acct><Id><Othr><Id>5020001</Id></Othr></Id><Ccy>EUR</Ccy></Acct>
  <Bal>
    <Tp><CdOrPrtry><Cd>OPBD</Cd></CdOrPrtry></Tp>
    <Amt Ccy="EUR">100.00</Amt><CdtDbtInd>DBIT</CdtDbtInd><Dt><Dt>2026-03-01</Dt></Dt>
  </Bal>
  <Bal>
    <Tp><CdOrPrtry><Cd>CLBD</Cd></CdOrPrtry></Tp>
    <Amt Ccy="EUR">1089.50</Amt><CdtDbtInd>CRDT</CdtDbtInd><Dt><Dt>2026-03-02</Dt></Dt>
  </Bal>
  <TxsSummry><TtlCdtNtries><NbOfNtries>1</NbOfNtries><Sum>1249.50</Sum></TtlCdtNtries></TxsSummry>
  <Ntry>
    <Amt Ccy="EUR">1249.50</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts><Cd>BOOK</Cd></Sts>
    <BookgDt><Dt>2026-03-02</Dt></BookgDt><AcctSvcrRef>B-1</AcctSvcrRef>
    <NtryDtls><TxDtls>
      <Refs><EndToEndId>po_1</EndToEndId></Refs><RmtInf><Ustrd>Payout</Ustrd></RmtInf>
    </TxDtls></NtryDtls>
  </Ntry>
  <Ntry>
    <Amt Ccy="EUR">60.00</Amt><CdtDbtInd>DBIT</CdtDbtInd><Sts><Cd>BOOK</Cd></Sts>
    <BookgDt><Dt>2026-03-02</Dt></BookgDt>
    <NtryDtls>
      <Btch><PmtInfId>run_9</PmtInfId></Btch>
      <TxDtls><Refs><EndToEndId>out_1</EndToEndId></Refs><Amt Ccy="EUR">45.00</Amt></TxDtls>
      <TxDtls><Refs><EndToEndId>out_2</EndToEndId></Refs><Amt Ccy="EUR">15.00</Amt></TxDtls>
    </NtryDtls>
  </Ntry>
  <Ntry>
    <Amt Ccy="EUR">7.00</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts><Cd>PDNG</Cd></Sts>
    <BookgDt><Dt>2026-03-02</Dt></BookgDt>
  </Ntry>
</Stmt>
</BkToCstmrStmt>
</Document>
